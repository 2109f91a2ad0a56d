"""The devices that are for rent, and the share of the machine that comes with each."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from gpuyard_protocol.model.gpus import CPU, gpu_id
from gpuyard_provider.config import AcceleratorConfig
from gpuyard_provider.model.fleet import host_of
from gpuyard_provider.model.runtime import Grant, Limits

SHARE_OF_MEMORY = 0.75
PROCESSES_PER_DEVICE = 4096


@dataclass(frozen=True)
class Device:
    """A GPU, known by its UUID, another card, known by its first device, or a CPU slot."""

    id: str
    gpu_id: int
    grant: Grant = field(default_factory=Grant)
    accelerator: AcceleratorConfig | None = None
    share: Limits | None = None  # In a fleet, whose hosts differ. Its id is then HOST/NUMBER.

    @property
    def is_cpu(self) -> bool:
        return self.gpu_id == gpu_id(CPU)


@dataclass(frozen=True)
class Machine:
    """`missing` says what the config offers and the machine lacks. The rest can still be rented."""

    devices: tuple[Device, ...]
    per_device: Limits
    missing: str | None = None

    def among(self, ids: Collection[str]) -> list[Device]:
        return [device for device in self.devices if device.id in ids]

    def grant(self, ids: Collection[str]) -> Grant:
        return sum((device.grant for device in self.among(ids)), Grant())

    def limits(self, count: int) -> Limits:
        return self.per_device * count

    @property
    def host_disk(self) -> int:
        """What all jobs on one host may use."""
        hosts = Counter(host_of(device.id) if device.share else "" for device in self.devices)
        return self.per_device.disk * max(hosts.values(), default=0)
