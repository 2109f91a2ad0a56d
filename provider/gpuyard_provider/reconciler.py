"""One cycle of the daemon: observe, plan, act."""

import logging
import time
from concurrent.futures import Future
from functools import partial

from gpuyard_protocol.errors import ChainError, NotFoundError
from gpuyard_protocol.model.events import TaskEnded, TaskRetried
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_protocol.model.units import parse_duration
from gpuyard_provider.background import in_background
from gpuyard_provider.dispatcher import Dispatcher
from gpuyard_provider.notices import Notices
from gpuyard_provider.plan import (
    Begin,
    ChainAction,
    Close,
    LocalAction,
    Observation,
    Remove,
    Resume,
    StayPaused,
    Stop,
    plan,
)
from gpuyard_provider.reporter import Reporter
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runs import run_key
from gpuyard_provider.runtime.interface import EngineError
from gpuyard_provider.scout import Leads, Scout
from gpuyard_provider.watcher import Watcher
from gpuyard_provider.worker import Worker, Workshop

log = logging.getLogger(__name__)

_SURVEY_SECONDS = 5
_RETRY_PAUSE = 60


class Reconciler:
    def __init__(
        self,
        shop: Workshop,
        watcher: Watcher,
        scout: Scout,
        dispatcher: Dispatcher,
        reporter: Reporter,
        notices: Notices,
    ) -> None:
        self._shop = shop
        self._journal = shop.journal
        self._watcher = watcher
        self._scout = scout
        self._leads = Leads()
        self._dispatcher = dispatcher
        self._reporter = reporter
        self._notices = notices
        self._workers: dict[str, Worker] = {}
        self._threads: dict[str, Future[None]] = {}
        self._in_engine: set[str] = set()
        self._engine_trouble: str | None = None
        self._surveyed_at = float("-inf")
        self._rest_until = 0.0

    def cycle(self, *, stopping: bool = False) -> bool:
        """Returns whether the chain has heard all that we have to say."""
        try:
            self._dispatcher.collect()
            self._follow_chain()
            chain_is_up = True
        except ChainError as error:
            # Limits and clean-up go on by the last state that we read.
            self._notices.warn(str(error))
            chain_is_up = False
        actions = plan(self._observe(stopping, blind=not chain_is_up))
        for action in actions:
            if isinstance(action, LocalAction):
                self._perform(action)
        ready = chain_is_up and self._dispatcher.is_ready(self._watcher.head.number)
        if ready:
            self._dispatcher.send([action for action in actions if isinstance(action, ChainAction)])
        self._leads = Leads()
        if ready and not stopping and self._dispatcher.is_ready(self._watcher.head.number):
            self._look_for_work()  # Last, as work in hand must not wait for it.
        return ready and not actions

    def _follow_chain(self) -> None:
        held = {task.index: task for task in self._watcher.holdings.tasks.values()}
        attempts = {task.job: task.attempt for task in held.values()}
        events = self._watcher.refresh()
        self._scout.note(events)
        for event in events or ():
            if isinstance(event, TaskEnded) and event.task in held:
                self._journal.record_pay(event.task, event.paid)
            elif isinstance(event, TaskRetried) and event.job in attempts:
                # What made us fail it may last a while, and must not use up the job's retries.
                self._scout.postpone(event.task, _RETRY_PAUSE * attempts[event.job])

    def _look_for_work(self) -> None:
        watcher = self._watcher
        try:
            self._leads = self._scout.leads(watcher.holdings.clusters, watcher.head.number, watcher.now())
        except (ChainError, NotFoundError) as error:
            self._scout.note(None)
            self._notices.warn(str(error))

    def _observe(self, stopping: bool, blind: bool) -> Observation:
        self._reap()
        if time.monotonic() - self._surveyed_at > _SURVEY_SECONDS:
            self._survey()
        holdings = self._watcher.holdings
        self._journal.reopen(run_key(task) for task in holdings.tasks.values())
        runs = self._journal.open_runs()
        for run in runs:
            if run.ending and _blames_the_machine(run.ending):
                rest = parse_duration(self._shop.jobs.rest_after_failure)
                self._rest_until = max(self._rest_until, run.ended_at + rest)
        resting = "the machine rests after a failure" if time.time() < self._rest_until else None
        return Observation(
            holdings=holdings,
            runs=tuple(runs),
            devices=self._shop.machine.devices,
            chain_time=self._watcher.now(),
            wall_time=time.time(),
            rules=self._shop.reader.rules,
            leads=self._leads,
            working=frozenset(self._threads),
            in_engine=frozenset(self._in_engine),
            cordons=self._journal.cordons(),
            trouble=self._engine_trouble or resting,
            blind=blind,
            stopping=stopping,
        )

    def _reap(self) -> None:
        for key, thread in list(self._threads.items()):
            if thread.done():
                del self._threads[key]
                self._workers.pop(key, None)
                if error := thread.exception():
                    self._notices.warn(f"Run {key} was held up: {error}")

    def _survey(self) -> None:
        self._surveyed_at = time.monotonic()
        try:
            self._in_engine, self._engine_trouble = self._shop.runtime.runs(), None
        except EngineError as error:
            self._engine_trouble = str(error)
        for key in self._journal.closed_before(time.time() - parse_duration(self._shop.jobs.keep_results)):
            RunFiles.of(self._shop.state, key).remove()
            self._journal.forget(key)

    def _perform(self, action: LocalAction) -> None:
        match action:
            case Begin(run):
                self._journal.add(run)
                log.info(
                    "Task %d: assigned to cluster %d, to run %s.", run.task, run.cluster, run.train_image
                )
                self._work_on(run.key)
            case Resume(key):
                self._work_on(key)
            case Stop(key, verdict):
                self._journal.give_verdict(key, verdict)
                if worker := self._workers.get(key):
                    worker.stop()
            case Remove(key):
                self._in_engine.discard(key)
                self._threads[key] = in_background(partial(self._shop.runtime.remove, key), f"remove {key}")
            case StayPaused(cluster, why):
                self._notices.warn(f"Cluster {cluster} stays paused: {why.rstrip('.')}.", every=3600)
            case Close(run):
                self._reporter.queue(run)
                self._journal.close_run(run.key, time.time())

    def _work_on(self, key: str) -> None:
        self._workers[key] = worker = Worker(self._shop, key)
        self._threads[key] = in_background(worker.work, key)
        self._in_engine.add(key)


def _blames_the_machine(ending: Ending) -> bool:
    """Any client can name a registry that does not answer, so a failed pull is no reason to rest."""
    return ending.reason is Reason.PROVIDER_FAILED and not (ending.cause or "").startswith(
        ("pull_", "taken_")
    )
