"""Whether Docker has restarted under a container. Under systemd its socket outlives it, and no call fails."""

import json
import time

from gpuyard_provider.runtime.docker_client import DockerClient, streamed

# Docker keeps its last 256 events, in memory only.
_KEPT_EVENTS = 256


def has_restarted(engine: DockerClient, container: str) -> bool | None:
    """Whether the engine that answers now is not the one that started it. None if its events cannot tell."""
    if _count_events(engine, container=[container], event=["start"]):
        return False
    if _count_events(engine) < _KEPT_EVENTS:
        return True
    return False if _count_events(engine, container=[container], event=["die"]) else None


def _count_events(engine: DockerClient, **filters: list[str]) -> int:
    query = {"since": "1", "until": f"{time.time():.9f}", "filters": json.dumps(filters)}
    with engine() as api, streamed(api, "events", query) as events:
        return len(events.content.splitlines())
