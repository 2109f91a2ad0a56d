"""Tells the stats services which clusters are alive. A ping that is lost is not kept: the next says more."""

import time
from collections.abc import Callable
from contextlib import suppress

import httpx

from gpuyard_protocol.wire import reports
from gpuyard_provider.context import Provider
from gpuyard_provider.daemon.stats_client import Courier
from gpuyard_provider.model.runtime import EngineError
from gpuyard_provider.plan.clusters import standings
from gpuyard_provider.plan.observation import Observation
from gpuyard_provider.worker.context import Workshop

POLL_SECONDS = 2
_RETRY_SECONDS = 5


class Pinger:
    def __init__(self, provider: Provider, shop: Workshop, seen: Callable[[], Observation]) -> None:
        self._provider = provider
        self._shop = shop
        self._seen = seen
        self._courier = Courier(provider.account, provider.reader.market, timeout=5)
        self._said: object = None
        self._due_at = dict.fromkeys(provider.config.stats, 0.0)

    def look(self) -> None:
        """Pings each service that is due, and all if there is news."""
        clusters = self._live_clusters()
        news, self._said = clusters != self._said, clusters
        for service, due_at in self._due_at.items():
            if news or time.monotonic() >= due_at:
                heard = self._is_heard(service, clusters)
                self._due_at[service] = time.monotonic() + (reports.PING_SECONDS if heard else _RETRY_SECONDS)

    def _live_clusters(self) -> list[reports.LiveCluster]:
        live = [one for one in standings(self._seen()) if not one.held][: reports.MAX_PINGED_CLUSTERS]
        limits = [self._provider.machine.limits(one.cluster.gpu_class.size) for one in live]
        return [
            reports.LiveCluster(
                cluster=one.cluster.index, claims=bool(one.claims), memory=most.memory, disk=most.disk
            )
            for one, most in zip(live, limits, strict=True)
        ]

    def _images(self) -> list[str]:
        with suppress(EngineError):
            present = self._shop.runtime.images.ids()
            return [name for name, image_id in self._shop.recent_images.copy().items() if image_id in present]
        return []

    def _is_heard(self, service: str, clusters: list[reports.LiveCluster]) -> bool:
        body = reports.Ping(time=time.time(), clusters=clusters, images=self._images()).model_dump_json()
        with suppress(httpx.HTTPError):
            return self._courier.post(service, reports.PINGS_PATH, "ping", body.encode()).is_success
        return False
