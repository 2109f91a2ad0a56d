"""Keeps the daemon's view of the chain fresh. Events only say when to read the state again."""

import time

from gpuyard_protocol.chain.clock import ChainClock
from gpuyard_protocol.chain.reader import Reader
from gpuyard_protocol.model import events
from gpuyard_protocol.model.types import Block
from gpuyard_provider.plan import Holdings

_REREAD_SECONDS = 30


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

    def refresh(self) -> None:
        head = self._reader.node.block()
        if head == self.head and not self._overdue():
            return
        if self._overdue() or self._may_have_changed(head):
            self.holdings = self._read(head)
        self.head = head

    def _overdue(self) -> bool:
        """A lagging node can leave out a log and give no error."""
        return time.monotonic() - self._read_at > _REREAD_SECONDS

    def _may_have_changed(self, head: Block) -> bool:
        if head.parent_hash != self.head.hash:
            return True  # Skipped blocks or a reorg. Either way, reading is simpler than telling which.
        return any(
            self._concerns_us(log.event) for log in self._reader.logs(range(head.number, head.number + 1))
        )

    def _concerns_us(self, event: events.Event) -> bool:
        match event:
            case events.RegisterCluster(provider=provider) | events.StartRun(provider=provider):
                return provider == self._provider
            case events.ClusterModeSet(cluster=index) | events.ClusterOfferSet(cluster=index):
                return any(cluster.index == index for cluster in self.holdings.clusters)
            case _:
                return any(task.index == event.task for task in self.holdings.tasks.values())

    def _read(self, head: Block) -> Holdings:
        clusters = self._reader.provider_clusters(self._provider, head.number)
        busy = {cluster.index: cluster.task for cluster in clusters if cluster.task is not None}
        tasks = self._reader.tasks(busy.values(), head.number)
        self._read_at = time.monotonic()
        return Holdings(tuple(clusters), dict(zip(busy, tasks, strict=True)))
