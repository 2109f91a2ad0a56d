"""Whether Docker has restarted under a container. Under systemd its socket outlives it, so no call fails."""

import json
from datetime import datetime

from gpuyard_provider.runtime.docker.client import DockerClient, streamed

# Docker keeps its last 256 events, in memory only.
_KEPT_EVENTS = 256


def has_restarted(engine: DockerClient, container: str) -> bool | None:
    """For one that has exited: whether another engine started it. None if the events cannot tell."""
    with engine() as api:
        exited_at = api.inspect_container(container)["State"]["FinishedAt"]
    if _count_events(engine, exited_at, container=[container], event=["start"]):
        return False
    now = engine.info()["SystemTime"]
    if _count_events(engine, now) < _KEPT_EVENTS:
        return not _count_events(engine, now, container=[container], event=["start"])
    return False if _count_events(engine, now, container=[container], event=["die"]) else None


def _count_events(engine: DockerClient, until: str, **filters: list[str]) -> int:
    """`until` is by the engine's own clock, as it would hold back its answer until then."""
    moment = max(datetime.fromisoformat(until).timestamp(), 2)
    query = {"since": "1", "until": f"{moment:.6f}", "filters": json.dumps(filters)}
    with engine() as api, streamed(api, "events", query) as events:
        return len(events.content.splitlines())
