"""Measuring the work on this machine that is not ours."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from gpuyard_provider.host.nvidia import gpu_use
from gpuyard_provider.model.load import Load

_ENGINE = (
    "kubelet",
    "crio",
    "dockerd",
    "containerd",
    "podman",
    "conmon",
    "runc",
    "crun",
    "runsc",
    "unpigz",
    "docker-",
)
_KERNEL_THREADS = 2
_NOTICEABLE_PRESSURE = 0.05


class LoadMeter:
    def __init__(self, gpus: Collection[str], our_containers: Callable[[], Collection[str]]) -> None:
        self._gpus = gpus
        self._our_containers = our_containers
        self._at = time.monotonic()
        self._stalled = _stalled_seconds()
        self._spent: dict[int, float] | None = None

    def sample(self, rented: Collection[str]) -> Load:
        """The load since the last sample. `rented` names the GPUs that our jobs hold."""
        containers = cache(self._our_containers)

        def is_foreign(pid: int) -> bool:
            try:
                groups = Path(f"/proc/{pid}/cgroup").read_text()
            except OSError:
                return False
            return not any(container in groups for container in containers())

        return Load(self._gpu_share(rented, is_foreign), self._cpu_pressure(is_foreign))

    def _gpu_share(self, rented: Collection[str], is_foreign: Callable[[int], bool]) -> float:
        taken = [
            sum(share for pid, share in use.compute_by_process.items() if is_foreign(pid))
            if uuid in rented
            else max(use.compute, use.memory)
            for uuid, use in (gpu_use(self._gpus) if self._gpus else {}).items()
        ]
        return max(1 - max(taken, default=0), 0)

    def _cpu_pressure(self, is_foreign: Callable[[int], bool]) -> float:
        """Our own jobs make pressure too, so it counts only up to the share of the CPUs that others use."""
        now, stalled, cores = time.monotonic(), _stalled_seconds(), os.cpu_count() or 1
        elapsed = max(now - self._at, 1e-3)
        if stalled is None or self._stalled is None:  # A kernel with no PSI.
            pressure = float(psutil.cpu_percent() > 90)
        else:
            pressure = (stalled - self._stalled) / elapsed
        before, self._at, self._stalled = self._spent, now, stalled
        self._spent = _cpu_seconds(is_foreign) if pressure > _NOTICEABLE_PRESSURE else None
        if before is None or self._spent is None:
            return 0
        used = sum(max(seconds - before.get(pid, 0), 0) for pid, seconds in self._spent.items())
        return min(pressure, used / elapsed / cores)


def _stalled_seconds() -> float | None:
    try:
        return int(Path("/proc/pressure/cpu").read_text().partition("total=")[2].split()[0]) / 1e6
    except OSError:
        return None


def _cpu_seconds(is_foreign: Callable[[int], bool]) -> dict[int, float]:
    spent = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error), process.oneshot():
            if process.pid in (1, os.getpid()) or process.ppid() == _KERNEL_THREADS:
                continue
            if not process.name().startswith(_ENGINE) and is_foreign(process.pid):
                # With its children's, or a build's short compilers would go unseen.
                times = process.cpu_times()
                spent[process.pid] = times.user + times.system + times.children_user + times.children_system
    return spent
