from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard_provider.config import JobsConfig
from gpuyard_provider.fleet.controller import Conductor
from gpuyard_provider.health.monitor import Caretaker
from gpuyard_provider.host.machine import Machine
from gpuyard_provider.market.specs import Specs
from gpuyard_provider.model.run import Run
from gpuyard_provider.model.runtime import EngineError, Runtime
from gpuyard_provider.runtime.backend import Premises
from gpuyard_provider.storage.input_cache import Cache
from gpuyard_provider.storage.journal import Journal
from gpuyard_provider.worker.job_spec import Brief


@dataclass(frozen=True)
class Workshop:
    """What all workers share. `changed` wakes the daemon."""

    specs: Specs
    journal: Journal
    premises: Premises
    caretaker: Caretaker
    jobs: JobsConfig
    state: Path
    changed: Callable[[], None]
    cache: Cache
    read_brief: Callable[[bytes, Run], Brief]
    serves_gateway: bool
    conductor: Conductor | None  # In a fleet.
    running_since: dict[str, float] = field(default_factory=dict)  # The runs whose container is running.
    recent_images: dict[str, str] = field(default_factory=dict)  # Their ids, the newest last.

    @property
    def has_gateway(self) -> bool:
        """One that clients can reach, as far as we know."""
        return self.serves_gateway and not self.caretaker.reachability.is_unreachable

    @property
    def runtime(self) -> Runtime:
        return self.premises.runtime

    @property
    def machine(self) -> Machine:
        """Raises while a fleet's hosts are unknown, so that no job is held to limits of nothing."""
        if not (machine := self.premises.machine).devices and self.conductor:
            raise EngineError(machine.missing or "")
        return machine
