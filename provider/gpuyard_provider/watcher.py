"""Keeps the daemon's view of the chain fresh. Events only say when to read the state again."""

import time

from gpuyard_protocol.chain.clock import ChainClock
from gpuyard_protocol.chain.reader import Reader
from gpuyard_protocol.model import events
from gpuyard_protocol.model.types import Block, ClusterMode
from gpuyard_provider.plan import Holdings

_REREAD_SECONDS = 30
_LONGEST_CATCH_UP = 200


class Watcher:
    def __init__(self, reader: Reader, provider: str) -> None:
        self._reader = reader
        self._provider = provider
        self._clock = ChainClock()
        self._read_at = time.monotonic()
        self.head = reader.node.block()
        self.holdings = self._read(self.head)

    def now(self) -> int:
        return self._clock.now(self.head)

    def refresh(self) -> list[events.Event] | None:
        """The events since the last call, or None if some may be missing or undone."""
        head = self._reader.node.block()
        follows = head == self.head or self._follows(head)
        logs = self._reader.logs(range(self.head.number + 1, head.number + 1)) if follows else []
        if self._overdue() or not follows or any(self._concerns_us(log.event) for log in logs):
            self.holdings = self._read(head)
        self.head = head
        return [log.event for log in logs] if follows else None

    def _overdue(self) -> bool:
        """A lagging node can leave out a log and give no error."""
        return time.monotonic() - self._read_at > _REREAD_SECONDS

    def _follows(self, head: Block) -> bool:
        if not 0 < head.number - self.head.number <= _LONGEST_CATCH_UP:
            return False
        if head.number == self.head.number + 1:
            return head.parent_hash == self.head.hash
        return self._reader.node.block(self.head.number) == self.head

    def _concerns_us(self, event: events.Event) -> bool:
        match event:
            case events.RegisterCluster(provider=provider) | events.StartRun(provider=provider):
                return provider == self._provider
            case events.ClusterModeSet(cluster=index) | events.ClusterOfferSet(cluster=index):
                return any(cluster.index == index for cluster in self.holdings.clusters)
            case events.Deposited(account=account):
                return account == self._provider
            case _:
                return any(task.index == event.task for task in self.holdings.tasks.values())

    def _read(self, head: Block) -> Holdings:
        listed = self._reader.provider_clusters(self._provider, head.number)
        clusters = [cluster for cluster in listed if cluster.mode is not ClusterMode.RETIRED]
        busy = {cluster.index: cluster.task for cluster in clusters if cluster.task is not None}
        tasks = self._reader.tasks(busy.values(), head.number)
        short = any(cluster.stake < self._reader.rules.stake for cluster in clusters)
        balance = self._reader.balance(self._provider, head.number) if short else 0
        self._read_at = time.monotonic()
        return Holdings(tuple(clusters), dict(zip(busy, tasks, strict=True)), balance)
