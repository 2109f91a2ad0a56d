"""Finds waiting tasks that the contract's bounded matching has missed."""

import time
from collections.abc import Container, Sequence
from concurrent.futures import Future
from itertools import islice

from gpuyard_protocol.chain.reader import Reader
from gpuyard_protocol.model import events
from gpuyard_protocol.model.types import Cluster, GpuClass
from gpuyard_provider.background import in_background

RELOAD_SECONDS = 600
_PAGE = 200

Offer = tuple[GpuClass, int, int]


class _Queue:
    """The tasks that may fit one offer, oldest first. A waiting task's terms never change."""

    def __init__(self, loading: Future[list[int]]) -> None:
        self.loading: Future[list[int]] | None = loading
        self.began_at = time.monotonic()
        self.tasks: dict[int, None] = {}


class ClaimFinder:
    """Reads a class's queue once and then follows events, so an idle daemon asks the node nothing."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._queues: dict[Offer, _Queue] = {}

    def note(self, event: events.Event) -> None:
        for (gpu_class, _, _), queue in self._queues.items():
            match event:
                case events.TaskSubmitted() if event.gpu_class == gpu_class:
                    queue.tasks[event.task] = None
                case events.TaskRetried():
                    queue.tasks[event.task] = None
                case events.TaskAssigned() | events.TaskEnded():
                    queue.tasks.pop(event.task, None)

    def forget(self) -> None:
        self._queues.clear()

    def find(self, clusters: Sequence[Cluster], block: int, skip: Container[int]) -> dict[int, list[int]]:
        """For each idle cluster, tasks that it could claim. A call checks one page for each offer."""
        now, offered = time.monotonic(), {_offer(cluster) for cluster in clusters}
        self._queues = {
            offer: queue
            for offer, queue in self._queues.items()
            if offer in offered and now - queue.began_at < RELOAD_SECONDS
        }
        idle = [cluster for cluster in clusters if cluster.available]
        by_offer = {_offer(cluster): cluster for cluster in idle}
        found = {offer: self._fitting(cluster, block, skip) for offer, cluster in by_offer.items()}
        return {cluster.index: found[_offer(cluster)] for cluster in idle}

    def _fitting(self, cluster: Cluster, block: int, skip: Container[int]) -> list[int]:
        offer = _offer(cluster)
        if offer not in self._queues:
            load = in_background(lambda: self._reader.waiting_tasks(cluster.gpu_class, block), "read queue")
            self._queues[offer] = _Queue(load)
        queue = self._queues[offer]
        if queue.loading:
            if not queue.loading.done():
                return []
            if queue.loading.exception():
                del self._queues[offer]
            queue.tasks = dict.fromkeys(sorted({*queue.loading.result(), *queue.tasks}))
            queue.loading = None
        page = list(islice((task for task in queue.tasks if task not in skip), _PAGE))
        fitting = self._reader.claimable(page, cluster.index, block)
        for task in set(page).difference(fitting):
            del queue.tasks[task]
        return fitting


def _offer(cluster: Cluster) -> Offer:
    return cluster.gpu_class, cluster.price, cluster.longest_task
