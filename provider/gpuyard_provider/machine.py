"""What this machine has for rent."""

import os
from dataclasses import dataclass

import psutil
import pynvml

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.gpus import CPU, gpu_id, name_of_device
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.model.units import parse_size
from gpuyard_provider.config import MachineConfig

_SHARE_OF_MEMORY = 0.75


@dataclass(frozen=True)
class Device:
    """A GPU, known by its UUID, or a CPU slot."""

    id: str
    gpu_id: int


@dataclass(frozen=True)
class Machine:
    devices: tuple[Device, ...]
    cpus_per_device: float
    memory_per_device: int

    def gpus_among(self, device_ids: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in device_ids if not name.startswith(f"{CPU}-"))


def find_nvidia_gpus() -> list[Device]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
        return [Device(pynvml.nvmlDeviceGetUUID(handle), gpu_id(_model(handle))) for handle in handles]
    except pynvml.NVMLError as error:
        raise InputError(f"The NVIDIA driver cannot list the GPUs: {error}. Check `nvidia-smi`.") from None
    finally:
        pynvml.nvmlShutdown()


def describe_machine(config: MachineConfig) -> Machine:
    present = {device.id: device for device in find_nvidia_gpus()} if config.gpus else {}
    for uuid in config.gpus:
        if uuid not in present:
            raise InputError(f"The GPU {quote(uuid)} is not in this machine. Compare `nvidia-smi -L`.")
    devices = [present[uuid] for uuid in dict.fromkeys(config.gpus)]
    devices += [Device(f"{CPU}-{slot}", gpu_id(CPU)) for slot in range(config.cpu_slots)]
    if not devices:
        raise InputError("The config offers nothing. Set machine.gpus or machine.cpu_slots.")
    cores = os.cpu_count() or 1
    memory = parse_size(config.memory) if config.memory else psutil.virtual_memory().total * _SHARE_OF_MEMORY
    return Machine(
        tuple(devices), min(config.cpus or cores, cores) / len(devices), int(memory / len(devices))
    )


def _model(handle: object) -> str:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    except pynvml.NVMLError_NotSupported:  # GPUs that share the system's memory.
        memory = 0
    return name_of_device(pynvml.nvmlDeviceGetName(handle), memory)
