"""What the hosts' meters print. They need no token, and no port: the daemon follows their logs."""

import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from gpuyard_protocol.errors import Error
from gpuyard_provider.fleet.node_agent import Reading
from gpuyard_provider.runtime.kubernetes.api import Api
from gpuyard_provider.util.threads import in_background

_SELECTOR = "app.kubernetes.io/name=gpuyard-meter"
_SILENCE_SECONDS = 15


class NodeMetrics:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        self._heard: dict[str, tuple[float, Reading]] = {}
        self._following: dict[str, Future[None]] = {}

    def reading(self, host: str) -> Reading | None:
        silence = self.silence(host)
        return self._heard[host][1] if silence is not None and silence < _SILENCE_SECONDS else None

    def silence(self, host: str) -> float | None:
        return time.monotonic() - self._heard[host][0] if host in self._heard else None

    def running(self) -> dict[str, str]:
        """The pod on each host."""
        query = {"labelSelector": _SELECTOR, "fieldSelector": "status.phase=Running", "resourceVersion": "0"}
        pods = self._api.get(self._pods, **query)["items"]
        return {pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in pods}

    def connect(self) -> None:
        with suppress(Error):
            for host, pod in self.running().items():
                if host not in self._following or self._following[host].done():
                    self._following[host] = in_background(partial(self._follow, host, pod), f"meter {host}")

    def _follow(self, host: str, pod: str) -> None:
        for line in self._api.lines(f"{self._pods}/{pod}/log", _SILENCE_SECONDS, follow="1", tailLines="0"):
            with suppress(ValidationError):
                self._heard[host] = time.monotonic(), Reading.model_validate_json(line)
