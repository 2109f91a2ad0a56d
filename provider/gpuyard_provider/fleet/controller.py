"""Gathers a fleet's snapshot from Kubernetes and the journal, and remembers what the policy decided."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from gpuyard_protocol.model.types import Cluster
from gpuyard_provider.config import FleetConfig, ProviderConfig
from gpuyard_provider.fleet.node_metrics import Meters
from gpuyard_provider.fleet.planner import Outlook, plan_fleet
from gpuyard_provider.model.fleet import Fleet, Host, hosts_of
from gpuyard_provider.model.load import Busyness, Load, next_busyness
from gpuyard_provider.model.run import Run
from gpuyard_provider.plan.clusters import shared_models
from gpuyard_provider.runtime.kubernetes.runtime import KubeRuntime
from gpuyard_provider.storage.journal import Journal
from gpuyard_provider.util.threads import keep_doing

log = logging.getLogger(__name__)

_SHUN_SECONDS = 300
_MAX_MIGRATIONS = 20


@dataclass(frozen=True)
class Migration:
    task: int
    source: tuple[str, ...]
    target: tuple[str, ...]
    seconds: float
    why: str


class Conductor:
    """`last` is the newest snapshot, with what was decided on it."""

    def __init__(
        self, config: ProviderConfig, policy: FleetConfig, runtime: KubeRuntime, journal: Journal
    ) -> None:
        self.runtime = runtime
        self.meters = Meters(runtime.api, policy.meter_namespace)
        self.migrations: deque[Migration] = deque(maxlen=_MAX_MIGRATIONS)
        self.migrated = 0
        self._config = config
        self._journal = journal
        self._busyness: dict[str, Busyness] = {}
        self._shunned_until: dict[str, float] = {}
        self._known = Fleet({}, (), (), 0, policy, hands_back=config.busy.action == "hand_back")
        self._look()
        self.last = self._known, Outlook()

    def start(self, stopping: threading.Event, changed: Callable[[], None]) -> None:
        def follow_nodes() -> None:
            self.runtime.nodes.follow(stopping, changed)

        keep_doing(follow_nodes, 1, stopping)
        keep_doing(self.meters.connect, 5, stopping)
        keep_doing(self._look, 0.5, stopping)

    def decide(self, runs: Sequence[Run], clusters: Sequence[Cluster]) -> tuple[Fleet, Outlook]:
        shared = shared_models(clusters, self._config.machine.shapes)
        fleet = replace(self._known, runs=runs, clusters=clusters, now=time.time(), shared_models=shared)
        # With the API server away, what we know of the hosts may be old, and no pod could move.
        self.last = fleet, plan_fleet(fleet, self.last[1]) if self.runtime.nodes.is_current else self._hold()
        return self.last

    def shun(self, hosts: Iterable[str]) -> None:
        """Pods that are not ours may have taken their GPUs or memory, which we cannot see."""
        self._shunned_until |= dict.fromkeys(hosts, time.monotonic() + _SHUN_SECONDS)
        self._look()

    def note_arrival(self, run: Run) -> None:
        """`run` is as it was on its way."""
        target, facts = hosts_of(run.destination), {"task": run.task, "cluster": run.cluster}
        if not run.forming:
            return log.info("Task %d: placed on %s.", run.task, ", ".join(target), extra=facts)
        source, seconds = (
            run.origin or hosts_of(run.devices),
            time.time() - (run.waiting_since or time.time()),
        )
        self.migrations.appendleft(Migration(run.task, source, target, seconds, run.why))
        self.migrated += 1
        message = "Task %d: moved from %s to %s, as %s."
        return log.info(message, run.task, ", ".join(source), ", ".join(target), run.why, extra=facts)

    def _hold(self) -> Outlook:
        no_room = {one.index: "the API server does not answer" for one in self.last[0].clusters}
        return Outlook(no_room, moved_at=self.last[1].moved_at)

    def _look(self) -> None:
        cordons = self._journal.host_cordons()
        hosts = {
            host.name: self._with_news(host, cordons.get(host.name)) for host in self.runtime.nodes.hosts()
        }
        self._known = replace(
            self._known, hosts=hosts, pins=self._journal.pins(), accepted=self._journal.accepted()
        )

    def _with_news(self, host: Host, draining: bool | None) -> Host:
        now, reading = time.monotonic(), self.meters.reading(host.name)
        if reading and self._config.busy.action != "ignore":
            load = Load(reading.gpu_share, reading.cpu_pressure)
            host = replace(host, load=load, free_memory=min(reading.free_memory / reading.memory, 1))
        before = self._busyness.get(host.name, Busyness())
        self._busyness[host.name] = busyness = next_busyness(before, host.load, now, self._config.busy)
        if draining is not None:
            host = replace(host, cordon="it is drained" if draining else "it is cordoned", draining=draining)
        elif now < self._shunned_until.get(host.name, 0):
            host = replace(host, cordon=host.cordon or "Kubernetes has just refused a pod there")
        return replace(host, busy=busyness.why)
