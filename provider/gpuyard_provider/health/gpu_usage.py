"""Measures how busy each run keeps its NVIDIA GPUs while it trains."""

from statistics import fmean

from gpuyard_provider.host.nvidia import gpu_use
from gpuyard_provider.model.machine import Machine
from gpuyard_provider.model.run import Phase
from gpuyard_provider.storage.journal.runs import RunStore

SAMPLE_SECONDS = 5


class GpuUsage:
    def __init__(self, machine: Machine, runs: RunStore) -> None:
        self._machine = machine
        self._runs = runs
        self._sums: dict[str, tuple[float, int]] = {}

    def sample(self) -> None:
        sums = {}
        for run in self._runs.open():
            total, samples = self._sums.get(run.key, (0, 0))
            uuids = self._machine.grant(run.devices).nvidia if run.phase is Phase.TRAIN else ()
            if uuids and (uses := gpu_use(uuids)):
                total, samples = total + fmean(use.compute for use in uses.values()), samples + 1
            sums[run.key] = total, samples
        self._sums = sums

    def mean(self, key: str) -> float | None:
        total, samples = self._sums.get(key, (0, 0))
        return round(min(total / samples, 1), 3) if samples else None
