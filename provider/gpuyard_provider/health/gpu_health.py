"""Whether a run's GPUs have failed it."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from gpuyard_protocol.model.causes import Cause
from gpuyard_provider.health.check_runner import Check, CheckRunner
from gpuyard_provider.health.gpu_probe import GpuProbe
from gpuyard_provider.model.run import Run


class GpuHealth(Protocol):
    def has_lost(self, run: Run) -> bool:
        """Whether its running container is known to have lost its GPUs. It answers at once."""

    def fault_behind(self, run: Run) -> Cause | None:
        """What is wrong with its GPUs, if anything. It may take the time to try them."""


class ProbedGpus:
    """The cards of a single host, each with a probe that runs as a self-check."""

    def __init__(self, probes: Sequence[GpuProbe], runner: CheckRunner) -> None:
        self._probes = probes
        self._runner = runner

    def checks(self) -> list[Check]:
        return [
            Check(probe.name, partial(self._examine, probe), 60, {probe.device.gpu_id})
            for probe in self._probes
        ]

    def has_lost(self, run: Run) -> bool:
        return any(run.phase_began_at < probe.lost_at for probe in self._probes_of(run))

    def fault_behind(self, run: Run) -> Cause | None:
        for probe in self._probes_of(run):
            probe.doubt()
            if not self._runner.run(probe.name):
                return Cause.GPU_FAILED
        return Cause.GPU_LOST if self.has_lost(run) else None

    def _probes_of(self, run: Run) -> list[GpuProbe]:
        return [probe for probe in self._probes if probe.device.id in run.devices]

    def _examine(self, probe: GpuProbe) -> str:
        lost_at = probe.lost_at
        try:
            return probe.examine()
        finally:
            if probe.lost_at != lost_at:  # A host takes all cards away at once.
                for other in self._probes:
                    self._runner.run_soon(other.name)
