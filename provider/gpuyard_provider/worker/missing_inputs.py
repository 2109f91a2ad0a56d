"""Finds the runs that wait for files from a client that has gone, which would pay for the wait."""

import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_protocol.model.units import parse_duration
from gpuyard_provider.model.run import Phase, Run, RunError
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.util.threads import finishes_within, in_background
from gpuyard_provider.worker.context import Workshop
from gpuyard_provider.worker.images import gateway_unreachable

# With a block to learn of the task and one to end it, the client pays for under a minute.
MAX_INPUT_WAIT = 30


class Attendance:
    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self._since: dict[str, float] = {}
        self._checks: dict[str, Future[bool]] = {}

    def absent(self) -> dict[str, Ending]:
        """The wait runs from the assignment, also during a pull, or from the client's last byte."""
        shop, now = self._shop, time.monotonic()
        waiting = [run for run in shop.journal.open_runs() if self._waits(run)]
        self._since = {run.key: self._since.get(run.key) or self._start_of(run, now) for run in waiting}
        self._checks = {key: check for key, check in self._checks.items() if key in self._since}
        found, wait = {}, min(parse_duration(shop.jobs.input_wait), MAX_INPUT_WAIT)
        for run in waiting:
            if now - max(self._since[run.key], shop.cache.heard_at(run.client)) <= wait:
                self._checks.pop(run.key, None)
            elif error := self._blame(run, wait):
                found[run.key], self._since[run.key] = error.ending, now
                with suppress(OSError):
                    RunFiles.of(shop.state, run.key).say(str(error))
        return found

    def _blame(self, run: Run, wait: int) -> RunError | None:
        """A client that cannot reach the gateway does not pay. None while that is being tried."""
        if run.key not in self._checks:
            missed = partial(self._shop.caretaker.gateway_missed_clients, time.time() - wait)
            self._checks[run.key] = in_background(missed, "check gateway")
        if not finishes_within(self._checks[run.key], 0.5):
            return None
        if self._checks.pop(run.key).result():
            return gateway_unreachable()
        message = f"the client has sent none of the job's files for {wait} s. Stay until they are sent"
        return RunError(Reason.JOB_FAILED, Cause.INPUT_MISSING, f"{message}, or use a bucket")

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
