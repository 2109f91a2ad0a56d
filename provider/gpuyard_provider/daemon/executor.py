"""The threads that carry out the plan's actions on this machine."""

import logging
import time
from collections import Counter
from concurrent.futures import Future
from functools import partial

from gpuyard_protocol.model.causes import UNDIAGNOSED_FAULTS, Cause
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_provider.daemon.stats_reporter import Reporter
from gpuyard_provider.plan.actions import Begin, Close, LocalAction, Move, Remove, Resume, StayPaused, Stop
from gpuyard_provider.util.log_throttle import Notices
from gpuyard_provider.util.threads import in_background
from gpuyard_provider.worker.context import Workshop
from gpuyard_provider.worker.worker import Worker

log = logging.getLogger(__name__)

_FIRST_REST, _LONGEST_REST = 15, 300
_RETRY_SECONDS = 2
MAX_HOLD_UPS = 30


class Crew:
    def __init__(self, shop: Workshop, reporter: Reporter, notices: Notices) -> None:
        self.in_engine: set[str] = set()
        self.ended: Counter[str] = Counter()
        self._shop = shop
        self._journal = shop.journal
        self._reporter = reporter
        self._notices = notices
        self._workers: dict[str, Worker] = {}
        self._threads: dict[str, Future[None]] = {}
        self._hold_ups: Counter[str] = Counter()
        self._faults = 0
        self._rest_until = 0.0

    @property
    def is_resting(self) -> bool:
        """A fault that no check finds would fail one job after another."""
        return time.monotonic() < self._rest_until

    def working(self) -> frozenset[str]:
        for key, thread in list(self._threads.items()):
            if thread.done():
                del self._threads[key]
                worker = self._workers.pop(key, None)
                if error := thread.exception():
                    self._notices.warn(f"Run {key} was held up: {error}")
                    self._threads[key] = in_background(partial(time.sleep, _RETRY_SECONDS), key)
                    if worker:
                        self._hold_ups[key] += 1
                elif worker and (ending := self._journal.run(key).ending):
                    self._count(ending)
        return frozenset(self._threads)

    def perform(self, action: LocalAction) -> None:
        match action:
            case Begin(run):
                self._journal.add(run)
                facts = {"task": run.task, "cluster": run.cluster}
                message = "Task %d: assigned to cluster %d, to run %s."
                log.info(message, run.task, run.cluster, run.train_image, extra=facts)
                self._work_on(run.key)
            case Resume(key) if self._hold_ups[key] >= MAX_HOLD_UPS:  # The meter is running.
                ending = Ending(Reason.PROVIDER_FAILED, Cause.DAEMON_ERROR)
                run = self._journal.change(key, verdict=ending, ending=ending, ended_at=time.time())
                log.error(
                    "Task %d: given up, as it is held up each time.", run.task, extra={"task": run.task}
                )
                self._count(ending)
            case Resume(key):
                self._work_on(key)
            case Stop(key, verdict):
                try:
                    self._journal.give_verdict(key, verdict)
                finally:
                    if worker := self._workers.get(key):
                        worker.stop()
            case Move(key, devices, why):
                self._journal.change(key, destination=devices, why=why)
            case Remove(key):
                self.in_engine.discard(key)
                self._threads[key] = in_background(partial(self._shop.runtime.remove, key), f"remove {key}")
            case StayPaused(cluster, why):
                self._notices.warn(f"Cluster {cluster} stays paused: {why.rstrip('.')}.", every=3600)
            case Close(run):
                self._hold_ups.pop(run.key, None)
                self._reporter.queue(run)
                self._journal.close_run(run.key, time.time())

    def _work_on(self, key: str) -> None:
        self._workers[key] = worker = Worker(self._shop, key)
        self._threads[key] = in_background(worker.work, key)
        self._threads[key].add_done_callback(lambda _: self._shop.changed())
        self.in_engine.add(key)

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
