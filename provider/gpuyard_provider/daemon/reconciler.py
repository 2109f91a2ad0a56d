"""One cycle of the daemon: observe, plan, act."""

import time
from contextlib import suppress

from gpuyard_protocol.errors import ChainError, Error, NotFoundError
from gpuyard_protocol.model.events import Event, TaskEnded, TaskRetried
from gpuyard_protocol.model.types import Block, Task
from gpuyard_provider.context import Provider
from gpuyard_provider.daemon.executor import Crew
from gpuyard_provider.health.identity import require_key
from gpuyard_provider.market.dispatcher import Dispatcher
from gpuyard_provider.market.watcher import Watcher
from gpuyard_provider.market.work_finder import Scout
from gpuyard_provider.plan import plan
from gpuyard_provider.plan.actions import (
    Action,
    Begin,
    ChainAction,
    Claim,
    LocalAction,
    Move,
    SetMode,
    StayPaused,
    Stop,
)
from gpuyard_provider.plan.clusters import seek_work, seeking_work
from gpuyard_provider.plan.observation import Observation
from gpuyard_provider.util.log_throttle import Notices
from gpuyard_provider.worker.context import Workshop
from gpuyard_provider.worker.limits import Warden

_RETRY_PAUSE = 20


class Reconciler:
    """`seen` is the last observation, and `settled_at` the last block at which it called for nothing."""

    def __init__(
        self,
        provider: Provider,
        shop: Workshop,
        watcher: Watcher,
        crew: Crew,
        warden: Warden,
        notices: Notices,
    ) -> None:
        self.dispatcher = Dispatcher(provider.sender, provider.calls, notices)
        self.settled_at: int | None = None
        self._key_checked_at: Block | None = None
        self._provider = provider
        self._shop = shop
        self._watcher = watcher
        self._crew = crew
        self._warden = warden
        self._notices = notices
        self._scout = Scout(provider.reader, provider.address, shop.jobs)
        self.seen = self._observe(stopping=False)[0]
        shop.journal.doubt_recent_pay()

    def cycle(self, *, stopping: bool = False) -> bool:
        """Returns whether the chain has heard all that we have to say."""
        try:
            self._follow_chain()
        except Error as error:
            self._notices.warn(str(error))  # Limits and clean-up go on by the last state that we read.
        self.seen, moves = self._observe(stopping)
        actions = [*plan(self.seen), *(() if stopping else moves)]
        self._require_key(actions)
        for action in actions:
            if isinstance(action, LocalAction):
                try:
                    self._crew.perform(action)
                except Error as error:
                    self._notices.warn(str(error))
        if self._watcher.blind or not self.dispatcher.is_ready(self._watcher.head.number):
            return False
        if self.dispatcher.is_gathering(len(self.seen.holdings.tasks)):
            return False
        self._send(actions)
        if not stopping and self.dispatcher.is_ready(self._watcher.head.number):
            work = self._look_for_work()  # Last, as work in hand must not wait for it.
            self._require_key(work)
            self._send(work)
        if settled := all(isinstance(action, StayPaused) for action in actions):
            self.settled_at = self._watcher.head.number
        return settled

    def _require_key(self, actions: list[Action]) -> None:
        """Raises if another daemon has taken the key over. The self-check would see that too late."""
        if self._shop.caretaker.superseded:
            raise self._shop.caretaker.superseded
        is_acting = any(isinstance(action, Begin | SetMode | Claim) for action in actions)
        if is_acting and not self._watcher.blind and self._key_checked_at != self._watcher.head:
            with suppress(ChainError, NotFoundError):  # Work in hand does not wait for the node.
                require_key(self._provider)
                self._key_checked_at = self._watcher.head

    def _follow_chain(self) -> None:
        held = {task.index: task for task in self._watcher.holdings.tasks.values()}
        events = self._watcher.refresh()
        self._scout.note(events)
        self._shop.specs.note(events or ())
        if events is None:
            self._shop.journal.doubt_recent_pay()
        self._learn_from(events or [], held)
        self.dispatcher.collect(self._watcher.head, forked=events is None)

    def _learn_from(self, events: list[Event], held: dict[int, Task]) -> None:
        attempts = {task.job: task.attempt for task in held.values()}
        for event in events:
            if isinstance(event, TaskEnded) and event.task in held:
                self._shop.journal.record_pay(event.task, event.paid, self._watcher.head.number)
            elif isinstance(event, TaskRetried) and event.job in attempts:
                # What made us fail it may last a while, and must not use up the job's retries.
                self._scout.postpone(event.task, _RETRY_PAUSE * attempts[event.job] ** 2)

    def _send(self, actions: list[Action]) -> None:
        sent, refused = self.dispatcher.sent, self.dispatcher.refused
        self.dispatcher.send([action for action in actions if isinstance(action, ChainAction)])
        if self.dispatcher.sent > sent or self.dispatcher.refused > refused:
            self._shop.caretaker.health.look_soon("gas")
        if self.dispatcher.sent > sent and self._provider.reader.node.mines_on_demand:
            self._watcher.heads.hurry()

    def _look_for_work(self) -> list[Action]:
        needs_bucket = not self.seen.has_gateway or self.seen.gateway_unreachable
        self._scout.restrict(self._shop.specs.has_bucket if needs_bucket else None)
        try:
            leads = self._scout.leads(seeking_work(self.seen), self._watcher.head.number, self._watcher.now())
        except (ChainError, NotFoundError) as error:
            self._scout.note(None)
            self._notices.warn(str(error))
            return []
        return list(seek_work(self.seen, leads))

    def _observe(self, stopping: bool) -> tuple[Observation, list[Move | Stop]]:
        """With what a fleet's policy has decided."""
        journal, caretaker, config = self._shop.journal, self._shop.caretaker, self._provider.config
        working, holdings = self._crew.working(), self._watcher.holdings
        self._crew.in_engine |= caretaker.take_survey()
        journal.reopen(holdings.by_key)
        troubles = caretaker.health.troubles()
        if why := caretaker.busyness.why or (
            self._crew.is_resting and "the machine rests after failing two jobs"
        ):
            troubles.setdefault(None, why)
        runs, devices, outlook = tuple(journal.open_runs()), self._provider.machine.devices, None
        if conductor := self._shop.conductor:
            fleet, outlook = conductor.decide(runs, holdings.clusters)
            devices = tuple(one for one in devices if not fleet.is_idle_on_closed_host(one.id))
        seen = Observation(
            holdings=holdings,
            runs=runs,
            devices=devices,
            no_room=outlook.no_room if outlook else None,
            chain_time=self._watcher.now(),
            wall_time=time.time(),
            rules=self._provider.reader.rules,
            jobs=config.jobs,
            shapes=config.machine.shapes,
            has_gateway=self._shop.serves_gateway,
            gateway_unreachable=caretaker.reachability.is_unreachable,
            working=working,
            in_engine=frozenset(self._crew.in_engine),
            halts=self._warden.halts,
            cordons=journal.cordons(),
            troubles=troubles,
            examined=caretaker.health.examined,
            giving_way=bool(caretaker.busyness.why) and config.busy.action == "hand_back",
            unsettled=self._watcher.unsettled,
            blind=self._watcher.blind,
            stopping=stopping,
        )
        return seen, outlook.actions if outlook else []
