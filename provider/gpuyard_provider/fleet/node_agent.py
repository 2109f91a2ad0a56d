"""The meter that runs on each host of a fleet, and measures the owner's own load there."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import psutil
from pydantic import BaseModel, Field

from gpuyard_protocol.errors import Error
from gpuyard_provider.config import Share
from gpuyard_provider.host.load import LoadMeter
from gpuyard_provider.host.nvidia import find_nvidia_gpus
from gpuyard_provider.runtime.kubernetes.scripts import NAMES


class Reading(BaseModel):
    """A newer meter may add fields."""

    version: Literal[1] = 1
    gpu_share: Share
    cpu_pressure: Share
    memory: Annotated[int, Field(gt=0)]
    free_memory: Annotated[int, Field(ge=0)]


def readings() -> Iterator[Reading]:
    gpus: list[str] = []
    with suppress(Error):
        gpus = list(find_nvidia_gpus())
    ours: set[str] = set()
    meter = LoadMeter(gpus, lambda: ours)
    while True:
        time.sleep(1)
        ours = _our_containers()
        # It cannot know which GPUs a job has, and a job's memory must not count as the owner's.
        load, memory = meter.sample(gpus if ours else ()), psutil.virtual_memory()
        yield Reading(
            gpu_share=round(load.gpu_share, 3),
            cpu_pressure=round(min(load.cpu_pressure, 1), 3),
            memory=memory.total,
            free_memory=memory.available,
        )


def _our_containers() -> set[str]:
    """Their cgroups, known by the first process, which a job cannot end or replace."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, IndexError):
            if process.cmdline()[-1] in NAMES:
                groups = Path(f"/proc/{process.pid}/cgroup").read_text().split()
                found.add(max((group.rpartition("/")[2] for group in groups), key=len))
    return found - {""}
