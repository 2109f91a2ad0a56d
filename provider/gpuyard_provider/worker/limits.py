"""Finds the jobs that must be stopped for what no engine enforces or reports by itself."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_provider.host.disks import free_space
from gpuyard_provider.model.run import Run
from gpuyard_provider.model.runtime import EngineError, Limits
from gpuyard_provider.util.threads import finishes_within, in_background
from gpuyard_provider.worker.context import Workshop
from gpuyard_provider.worker.missing_inputs import Attendance
from gpuyard_provider.worker.redelivery import redeliver

PATROL_SECONDS = 0.5
REDELIVERY_SECONDS = 300
_COUNT_SECONDS = 10
_MEASURE_SECONDS, _BLIND_MEASURE_SECONDS = 300, 10
_SACRIFICE_SECONDS = 10
_MUCH = 256 * 2**20


class Warden:
    def __init__(self, shop: Workshop) -> None:
        self.halts: dict[str, Ending] = {}
        self._shop = shop
        self._counted_at: dict[str, float] = {}
        self._use: dict[str, int] = {}
        self._written: dict[str, int] = {}
        self._measuring: Future[dict[str, int]] | None = None
        self._sacrificed_at = float("-inf")
        # Only runs that an earlier daemon began have had the time to fill anything.
        self._measured_at = float("-inf") if shop.journal.open_runs() else time.monotonic()
        self._free: int | None = None
        self._free_at_measure: int | None = None
        self._free_at_stop: dict[str, int] = {}
        self._attendance = Attendance(shop)
        self._absent: dict[str, Ending] = {}
        self._redelivery: Future[None] | None = None
        self._redelivered_at = float("-inf")

    def patrol(self) -> None:
        self._redeliver()
        undecided = {run.key for run in self._shop.journal.open_runs() if not run.verdict}
        self._absent = {key: halt for key, halt in self._absent.items() if key in undecided}
        self._absent |= self._attendance.absent()
        runs = [run for run in self._shop.journal.open_runs() if run.launched and run.holds_devices]
        found = {run.key: self.halts[run.key] for run in runs if run.key in self.halts}
        self._guard_grace([run for run in runs if run.verdict])
        runs = [run for run in runs if run.key not in found and not run.verdict]
        self._counted_at = {run.key: self._counted_at.get(run.key, 0) for run in runs}
        self._written = {run.key: self._written.get(run.key, 0) for run in runs}
        for run in runs:
            with suppress(EngineError):  # It may have just ended.
                if self._shop.caretaker.has_lost_gpus(run):
                    found[run.key] = Ending(Reason.PROVIDER_FAILED, Cause.GPU_LOST)
                elif self._has_too_many_processes(run):
                    found[run.key] = Ending(Reason.JOB_FAILED, Cause.TOO_MANY_PROCESSES)
        with suppress(EngineError):
            found = self._guard_disk(runs) | found
        found |= self._absent
        changed, self.halts = found.keys() - self.halts.keys(), found
        if changed:
            self._shop.changed()

    def _redeliver(self) -> None:
        is_due = time.monotonic() - self._redelivered_at > REDELIVERY_SECONDS
        if is_due and (self._redelivery is None or self._redelivery.done()):
            self._redelivered_at = time.monotonic()
            self._redelivery = in_background(partial(redeliver, self._shop), "redeliver")

    def _guard_grace(self, stopping: Sequence[Run]) -> None:
        """A job that is told to stop may save its work, but not write more than its share again."""
        free = free_space(self._shop.caretaker.engine.folder) if stopping else None
        self._free_at_stop = {run.key: self._free_at_stop.get(run.key, free or 0) for run in stopping}
        for run in (run for run in stopping if run.signalled):
            with suppress(EngineError):
                lost = self._free_at_stop[run.key] - (free or 0)
                was_over = run.verdict is not None and run.verdict.cause == Cause.DISK_FULL
                is_over_again = was_over and (free is None or lost > self._limits(run).disk)
                if is_over_again or (lost > 0 and self._shop.caretaker.disk_is_full()):
                    self._shop.runtime.stop(run.key, run.phase, 0)

    def _limits(self, run: Run) -> Limits:
        return self._shop.machine.limits(run.size)

    def _has_too_many_processes(self, run: Run) -> bool:
        now = time.time()
        since = self._shop.running_since.get(run.key, now)
        last = max(self._counted_at[run.key], since)
        if now - last < min(max(last - since, 2), _COUNT_SECONDS):
            return False
        self._counted_at[run.key] = now
        activity = self._shop.runtime.activity(run.key, run.phase)
        self._written[run.key] = activity.written
        return activity.processes >= 0.98 * self._limits(run).processes

    def _guard_disk(self, runs: Sequence[Run]) -> dict[str, Ending]:
        before, self._free = self._free, free_space(self._shop.caretaker.engine.folder)
        self._free_at_measure = max(self._free_at_measure or 0, self._free or 0)
        if runs and not self._measuring and self._may_be_over(runs):
            self._measuring = in_background(self._shop.runtime.disk_use, "measure disk")
            self._free_at_measure, self._measured_at = self._free, time.monotonic()
        if (measuring := self._measuring) and finishes_within(measuring, 1):
            self._measuring = None
            if measuring.exception():
                self._measured_at = time.monotonic() - _MEASURE_SECONDS + 2
            else:
                self._use = measuring.result()
                if over := [run for run in runs if self._use.get(run.key, 0) >= self._limits(run).disk]:
                    return {run.key: Ending(Reason.JOB_FAILED, Cause.DISK_FULL) for run in over}
        shrinking = (self._free or 0) < (before or 0) or self._free == 0
        if runs and shrinking and self._shop.caretaker.disk_is_full():
            return self._sacrifice(runs)
        return {}

    def _may_be_over(self, runs: Sequence[Run]) -> bool:
        """Measuring walks every file in the engine. No job can be over unless the disk has lost that much."""
        waited = time.monotonic() - self._measured_at
        if self._free is None:
            return waited > _BLIND_MEASURE_SECONDS
        headroom = min(self._limits(run).disk - self._use.get(run.key, 0) for run in runs)
        return waited > _MEASURE_SECONDS or (self._free_at_measure or 0) - self._free >= headroom

    def _sacrifice(self, runs: Sequence[Run]) -> dict[str, Ending]:
        """The last resort, as no measure sees a deleted file that is still open.

        The job that has just written most goes, or if none has written much, the newest.
        """
        if time.monotonic() - self._sacrificed_at < _SACRIFICE_SECONDS:
            return {}
        lately = {
            run.key: self._shop.runtime.activity(run.key, run.phase).written - self._written[run.key]
            for run in runs
        }
        chosen = max(runs, key=lambda run: (lately[run.key] // _MUCH, run.began_at))
        self._sacrificed_at = time.monotonic()
        return {chosen.key: Ending(Reason.PROVIDER_FAILED, Cause.HOST_DISK_FULL)}
