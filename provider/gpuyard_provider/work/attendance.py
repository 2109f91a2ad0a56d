"""Finds the runs that wait for files from a client that has gone, which would pay for the wait."""

import time
from contextlib import suppress

from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_protocol.model.units import parse_duration
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runs import Phase, Run, RunError
from gpuyard_provider.work.workshop import Workshop

# With a block to learn of the task and one to end it, the client pays for under a minute.
MAX_INPUT_WAIT = 30


class Attendance:
    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self._since: dict[str, float] = {}

    def absent(self) -> dict[str, Ending]:
        """The wait runs from the assignment, also during a pull, or from the client's last byte."""
        shop, now = self._shop, time.monotonic()
        waiting = [run for run in shop.journal.open_runs() if self._waits(run)]
        self._since = {run.key: self._since.get(run.key) or self._start_of(run, now) for run in waiting}
        found = {}
        for run in waiting:
            heard_at = max(self._since[run.key], shop.cache.heard_at(run.client))
            if now - heard_at > (wait := min(parse_duration(shop.jobs.input_wait), MAX_INPUT_WAIT)):
                found[run.key] = Ending(Reason.JOB_FAILED, "input_missing")
                self._since[run.key] = now
                with suppress(OSError):
                    RunFiles.of(shop.state, run.key).say(
                        f"the client has sent none of the job's files for {wait} s. "
                        "Stay until they are sent, or use a bucket"
                    )
        return found

    def _waits(self, run: Run) -> bool:
        if run.phase is not Phase.PULL or run.verdict:
            return False
        cache = self._shop.cache
        # A list, as asking for each keeps it in the cache.
        due = [
            not cache.has(run.client, one.digest) and cache.arrived(run.client, one.digest) < max(one.size, 1)
            for one in run.uploads or ()
        ]
        return any(due)

    def _start_of(self, run: Run, now: float) -> float:
        """Never, for a run whose files come from a bucket."""
        with suppress(RunError):
            if self._shop.read_brief((run.spec or "").encode(), run).sealed.manifest_url:
                return float("inf")
        return now
