"""The threads that carry out the plan's actions on this machine."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from gpuyard_protocol.model.causes import UNDIAGNOSED_FAULTS, Cause
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_provider.daemon.inventory import ContainerInventory
from gpuyard_provider.daemon.stats_reporter import StatsReporter
from gpuyard_provider.model.runtime import Runtime
from gpuyard_provider.plan.actions import Begin, Close, LocalAction, Move, Remove, Resume, StayPaused, Stop
from gpuyard_provider.storage.decisions import DecisionLog
from gpuyard_provider.storage.journal.runs import RunStore
from gpuyard_provider.util.log_throttle import LogThrottle
from gpuyard_provider.util.threads import in_background
from gpuyard_provider.worker.worker import Worker

_FIRST_REST, _LONGEST_REST = 15, 300
_RETRY_SECONDS = 2
MAX_HOLD_UPS = 30


class Executor:
    """Each run has at most one thread: its worker, or the removal of its containers."""

    def __init__(
        self,
        *,
        new_worker: Callable[[str], Worker],
        runs: RunStore,
        runtime: Runtime,
        inventory: ContainerInventory,
        reporter: StatsReporter,
        decisions: DecisionLog,
        warnings: LogThrottle,
        wake: Callable[[], None],
    ) -> None:
        self.ended: Counter[str] = Counter()
        self._new_worker = new_worker
        self._runs = runs
        self._runtime = runtime
        self._inventory = inventory
        self._reporter = reporter
        self._decisions = decisions
        self._warnings = warnings
        self._wake = wake
        self._workers: dict[str, Worker] = {}
        self._threads: dict[str, Future[None]] = {}
        self._hold_ups: Counter[str] = Counter()
        self._faults = 0
        self._rest_until = 0.0

    @property
    def is_resting(self) -> bool:
        """A fault that no check finds would fail one job after another."""
        return time.monotonic() < self._rest_until

    @property
    def working(self) -> frozenset[str]:
        return frozenset(self._threads)

    def reap(self) -> None:
        """Takes note of the threads that have ended."""
        for key, thread in list(self._threads.items()):
            if thread.done():
                del self._threads[key]
                worker = self._workers.pop(key, None)
                if error := thread.exception():
                    self._warnings.warn(f"Run {key} was held up: {error}")
                    self._threads[key] = in_background(partial(time.sleep, _RETRY_SECONDS), key)
                    if worker:
                        self._hold_ups[key] += 1
                elif worker and (ending := self._runs.get(key).ending):
                    self._count(ending)

    def perform(self, action: LocalAction) -> None:
        match action:
            case Begin(run):
                self._runs.add(run)
                message = f"Task {run.task}: assigned to cluster {run.cluster}, to run {run.train_image}."
                self._decisions.record(message, task=run.task, cluster=run.cluster)
                self._work_on(run.key)
            case Resume(key) if self._hold_ups[key] >= MAX_HOLD_UPS:  # The client pays meanwhile.
                ending = Ending(Reason.PROVIDER_FAILED, Cause.DAEMON_ERROR)
                task = self._runs.give_up(key, ending, time.time()).task
                message = f"Task {task}: given up, as it is held up each time."
                self._decisions.record(message, logging.ERROR, task=task)
                self._count(ending)
            case Resume(key):
                self._work_on(key)
            case Stop(key, verdict):
                try:
                    self._runs.decide(key, verdict)
                finally:
                    if worker := self._workers.get(key):
                        worker.stop(verdict)
            case Move(key, devices, why):
                self._runs.assign_hosts(key, devices, why)
            case Remove(key):
                self._inventory.discard(key)
                self._threads[key] = in_background(partial(self._runtime.remove, key), f"remove {key}")
            case StayPaused(cluster, why):
                self._warnings.warn(f"Cluster {cluster} stays paused: {why.rstrip('.')}.", every=3600)
            case Close(run):
                self._hold_ups.pop(run.key, None)
                self._reporter.queue(run)
                self._runs.close(run.key, time.time())

    def _work_on(self, key: str) -> None:
        self._workers[key] = worker = self._new_worker(key)
        self._threads[key] = in_background(worker.work, key)
        self._threads[key].add_done_callback(lambda _: self._wake())
        self._inventory.add(key)

    def _count(self, ending: Ending) -> None:
        self.ended[ending.reason.label] += 1
        if ending.reason is not Reason.PROVIDER_FAILED:
            self._faults = 0
        elif ending.cause in UNDIAGNOSED_FAULTS and not self.is_resting:
            if self._faults:
                self._rest_until = time.monotonic() + min(
                    _FIRST_REST * 2 ** (self._faults - 1), _LONGEST_REST
                )
            self._faults = min(self._faults + 1, 10)
