"""Whether the owner of a single host needs it for their own work."""

import time
from collections.abc import Callable
from contextlib import suppress

from gpuyard_provider.config import BusyConfig
from gpuyard_provider.host.load import LoadMeter
from gpuyard_provider.model.load import Busyness, Load, next_busyness
from gpuyard_provider.model.runtime import EngineError
from gpuyard_provider.storage.journal.runs import RunStore


class OwnerLoadMonitor:
    def __init__(
        self, meter: LoadMeter, runs: RunStore, policy: BusyConfig, wake: Callable[[], None]
    ) -> None:
        self.load = Load()
        self._busyness = Busyness()
        self._meter = meter
        self._runs = runs
        self._policy = policy
        self._wake = wake

    @property
    def why_busy(self) -> str | None:
        return self._busyness.why

    def sample(self) -> None:
        rented = {device for run in self._runs.open() if run.holds_devices for device in run.devices}
        with suppress(EngineError):
            self.load, before = self._meter.sample(rented), self._busyness
            self._busyness = next_busyness(before, self.load, time.monotonic(), self._policy)
            if self._busyness.why != before.why:
                self._wake()
