"""Tells the stats services which clusters are alive. A ping that is lost is not kept: the next says more."""

import time
from collections.abc import Callable
from contextlib import suppress

import httpx

from gpuyard_protocol.wire import reports
from gpuyard_provider.context import Provider
from gpuyard_provider.daemon.stats_client import StatsClient
from gpuyard_provider.model.runtime import EngineError
from gpuyard_provider.plan.clusters import availabilities
from gpuyard_provider.plan.observation import Observation
from gpuyard_provider.worker.images import RecentImages

POLL_SECONDS = 2
_RETRY_SECONDS = 5


class StatsPinger:
    def __init__(self, provider: Provider, recent: RecentImages, seen: Callable[[], Observation]) -> None:
        self._provider = provider
        self._recent = recent
        self._seen = seen
        self._client = StatsClient(provider.account, provider.reader.market, timeout=5)
        self._last_sent: object = None
        self._due_at = dict.fromkeys(provider.config.stats, 0.0)

    def ping_due(self) -> None:
        """Pings each service that is due, and all if there is news."""
        clusters = self._live_clusters()
        news, self._last_sent = clusters != self._last_sent, clusters
        for service, due_at in self._due_at.items():
            if news or time.monotonic() >= due_at:
                heard = self._is_heard(service, clusters)
                self._due_at[service] = time.monotonic() + (reports.PING_SECONDS if heard else _RETRY_SECONDS)

    def _live_clusters(self) -> list[reports.LiveCluster]:
        live = [availability for availability in availabilities(self._seen()) if not availability.held][
            : reports.MAX_PINGED_CLUSTERS
        ]
        limits = [self._provider.machine.limits(availability.cluster.gpu_class.size) for availability in live]
        return [
            reports.LiveCluster(
                cluster=availability.cluster.index,
                claims=bool(availability.claims),
                memory=share.memory,
                disk=share.disk,
            )
            for availability, share in zip(live, limits, strict=True)
        ]

    def _images(self) -> list[str]:
        with suppress(EngineError):
            return self._recent.names_among(self._provider.runtime.images.ids())
        return []

    def _is_heard(self, service: str, clusters: list[reports.LiveCluster]) -> bool:
        body = reports.Ping(time=time.time(), clusters=clusters, images=self._images()).model_dump_json()
        with suppress(httpx.HTTPError):
            return self._client.post(service, reports.PINGS_PATH, "ping", body.encode()).is_success
        return False
