"""Finds what this machine has for rent."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from gpuyard_protocol.errors import Error, InputError
from gpuyard_protocol.model.gpus import CPU, gpu_id, gpu_names
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.model.units import parse_size
from gpuyard_provider.config import MachineConfig
from gpuyard_provider.host.disks import free_space
from gpuyard_provider.host.nvidia import find_nvidia_gpus
from gpuyard_provider.model.machine import PROCESSES_PER_DEVICE, SHARE_OF_MEMORY, Device, Machine
from gpuyard_provider.model.runtime import EngineError, Grant, Limits, Runtime

# One for what jobs write, two for packing it, and one for images and kept results.
DISK_PARTS = 4


def free_for_jobs(runtime: Runtime, state: Path) -> int:
    """The free space on the engine's disk. That of `state` stands in if the engine is down or elsewhere."""
    folders: list[Path | None] = [state, *state.parents]
    with suppress(EngineError):
        folders.insert(0, runtime.check().folder)
    return next(free for free in map(free_space, folders) if free is not None)


def describe_machine(config: MachineConfig, free_disk: int) -> Machine:
    """Jobs may use a part of `free_disk`, unless the config says how much."""
    wanted = dict.fromkeys(uuid.strip() for uuid in config.gpus)
    try:
        present, missing = find_nvidia_gpus() if wanted else {}, None
    except Error as error:
        present, missing = {}, str(error)
    for uuid in sorted(wanted.keys() - present.keys()):
        missing = missing or f"The GPU {quote(uuid)} is not in this machine. Compare `nvidia-smi -L`."
    others = [*_cards(config), *(Device(f"{CPU}-{slot}", gpu_id(CPU)) for slot in range(config.cpu_slots))]
    if not (count := len(wanted) + len(others)):
        raise InputError("The config offers nothing. Set machine.gpus or machine.cpu_slots.")
    gpus = [Device(uuid, gpu_id(present[uuid]), Grant(nvidia=(uuid,))) for uuid in wanted if uuid in present]
    return Machine((*gpus, *others), _share(config, free_disk, count), missing)


def _cards(config: MachineConfig) -> Iterator[Device]:
    taken: set[str] = set()
    for kind in config.accelerators or ():
        for card in kind.cards:
            if twice := taken.intersection(card):
                raise InputError(f"{min(twice)} is part of two cards. If they share it, list it in `shared`.")
            taken.update(card)
            names = (*card, *kind.shared)
            nodes = tuple(name for name in names if name.startswith("/"))
            cdi = tuple(name for name in names if name not in nodes)
            grant = Grant(cdi=cdi, nodes=nodes, mounts=kind.mounts, groups=kind.groups, env=kind.env)
            yield Device(card[0], gpu_id(gpu_names(kind.model)[0]), grant, kind)


def _share(config: MachineConfig, free_disk: int, count: int) -> Limits:
    cores = os.cpu_count() or 1
    memory = parse_size(config.memory) if config.memory else psutil.virtual_memory().total * SHARE_OF_MEMORY
    disk = parse_size(config.disk) if config.disk else free_disk // DISK_PARTS
    processes = config.processes or min(PROCESSES_PER_DEVICE * count, _max_processes() // 2)
    return Limits(
        min(config.cpus or cores, cores) / count, int(memory / count), disk // count, processes // count
    )


def _max_processes() -> int:
    try:
        return min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max"))
    except OSError:
        return 32768
