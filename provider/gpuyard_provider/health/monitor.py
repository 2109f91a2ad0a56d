"""Looks after the machine while the daemon runs: its checks, its owner's load, and its disk."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpuyard_protocol.errors import Error, InsufficientFundsError
from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.units import parse_size
from gpuyard_provider.context import Provider
from gpuyard_provider.gateway.reachability import Reachability
from gpuyard_provider.health import checks
from gpuyard_provider.health.ballast import Ballast
from gpuyard_provider.health.check_runner import Check, Health
from gpuyard_provider.health.disk_gc import evict_expired, evict_for_room, evict_images
from gpuyard_provider.health.gpu_probe import Witness, witnesses
from gpuyard_provider.health.gpu_usage import SAMPLE_SECONDS, GpuMeter
from gpuyard_provider.health.identity import KeyInUseError, publish_profile
from gpuyard_provider.host.disks import free_space
from gpuyard_provider.host.load import LoadMeter
from gpuyard_provider.market.watcher import Watcher
from gpuyard_provider.model.fleet import hosts_of
from gpuyard_provider.model.load import Busyness, Load, next_busyness
from gpuyard_provider.model.run import Run
from gpuyard_provider.model.runtime import Engine, EngineError
from gpuyard_provider.util.threads import keep_doing

log = logging.getLogger(__name__)


class Caretaker:
    def __init__(self, provider: Provider, watcher: Watcher, changed: Callable[[], None]) -> None:
        self.engine = Engine("", "", provider.state, keeps_containers=False)  # Until it has answered.
        self.load = Load()
        self.busyness = Busyness()
        self._provider = provider
        self._runtime = provider.runtime
        machine, fleet = provider.machine, provider.premises.kubernetes
        self._watcher = watcher
        self._changed = changed
        self._min_free = parse_size(provider.config.machine.min_free_disk)
        self._witnesses = witnesses(self._runtime, machine, provider.config.machine.check_image)
        self._meter = LoadMeter(
            machine.grant([one.id for one in machine.devices]).nvidia, self._runtime.container_ids
        )
        self.gpu_meter = GpuMeter(machine, provider.journal)
        self._ballast = Ballast(provider.state)
        self._surveyed: set[str] = set()
        self.superseded: KeyInUseError | None = None
        url = provider.config.gateway.public_url
        self.reachability = Reachability(url, provider.files.certificate, provider.state, self._note_gateway)
        chain_id = provider.reader.node.chain_id
        self.health = Health(
            [
                Check("engine", self._check_engine, 5, unrelated=()),
                Check("network", self._runtime.guard_network, 5),
                Check("disk", lambda: checks.check_disk(self._folders(), self._min_free), 2),
                Check("gas", self._check_gas, 300),
                Check("profile", self._check_profile, 60),
                # The plan decides what a gateway that cannot be reached leaves to take.
                *([Check("gateway", self.reachability.check, 60, set())] if url else []),
                Check("clock", lambda: checks.check_clock(chain_id, watcher.clock.skew), 10),
                # A cluster with no device behind it is paused anyway, and the others can go on.
                Check("hosts", lambda: checks.check_hosts(provider.machine, ()), 5, set())
                if fleet
                else Check("devices", partial(checks.check_devices, machine), 300, set()),
                *(
                    Check(one.name, partial(self._examine, one), 60, {one.device.gpu_id})
                    for one in self._witnesses
                ),
            ],
            changed,
        )

    def start(self, stopping: threading.Event) -> None:
        self.health.look("engine")
        self.health.start(stopping)
        keep_doing(self._tidy, 5, stopping)
        keep_doing(self.gpu_meter.sample, SAMPLE_SECONDS, stopping)
        if self._provider.config.busy.action != "ignore" and not self._provider.config.fleet:
            keep_doing(self._weigh_load, 1, stopping)

    def leave(self) -> None:
        """Takes away what only running jobs need, if there are none."""
        if all(run.ending for run in self._provider.journal.open_runs()):
            try:
                for key in self._runtime.runs():
                    self._runtime.remove(key)
                self._runtime.release()
            except Error as error:
                log.warning("Containers or firewall rules may be left until the next start. %s", error)

    def take_survey(self) -> set[str]:
        """The runs that have been seen in the engine since the last call."""
        surveyed, self._surveyed = self._surveyed, set()
        return surveyed

    def spare_disk(self) -> int:
        """What can still be written to the state's disk before it counts as full."""
        return (free_space(self._provider.state) or 0) - self._min_free // 4

    def disk_is_full(self) -> bool:
        if self.spare_disk() < 0:
            self._ballast.drop()
            return True
        free = free_space(self.engine.folder)
        return free is not None and free < self._min_free // 4

    def engine_is_stopping(self) -> bool:
        return not self.engine.keeps_containers and not self._runtime.answers()

    def gateway_missed_clients(self, since: float) -> bool:
        """Whether the gateway may be why a client has not been heard since then."""
        self.reachability.doubt(since)
        return not self.health.look("gateway")

    def has_lost_gpus(self, run: Run) -> bool:
        return any(
            run.phase_began_at < one.lost_at for one in self._witnesses if one.device.id in run.devices
        )

    def fault_behind(self, run: Run) -> Cause | None:
        """What is wrong with the machine, if that could have failed the run's container."""
        if self.disk_is_full():
            return Cause.HOST_DISK_FULL
        if (fleet := self._provider.premises.kubernetes) and fleet.nodes.have_sick_gpu(hosts_of(run.devices)):
            return Cause.GPU_FAILED
        for witness in [one for one in self._witnesses if one.device.id in run.devices]:
            witness.doubt()
            if not self.health.look(witness.name):
                return Cause.GPU_FAILED
        return Cause.GPU_LOST if self.has_lost_gpus(run) else None

    def _examine(self, witness: Witness) -> str:
        lost_at = witness.lost_at
        try:
            return witness.examine()
        finally:
            for other in self._witnesses if witness.lost_at != lost_at else ():
                self.health.look_soon(other.name)

    def _folders(self) -> list[Path | None]:
        return [self._provider.state, self.engine.folder]

    def _check_engine(self) -> str:
        self.engine = self._runtime.check()
        return self.engine.name

    def _note_gateway(self) -> None:
        self.health.look_soon("gateway")
        self._changed()

    def _check_profile(self) -> str:
        try:
            return publish_profile(self._provider)
        except KeyInUseError as error:
            self.superseded = error
            raise
        except InsufficientFundsError as error:
            raise Error(f"The gateway's address and keys are not published yet. {error}") from None

    def _check_gas(self) -> str:
        # Once short it needs more, or a wobbling price would pause and open the clusters by turns.
        clusters = len(self._watcher.holdings.clusters)
        return self._provider.check_gas(1.5 * clusters + 0.5 if self.health.is_failing("gas") else clusters)

    def _weigh_load(self) -> None:
        runs = self._provider.journal.open_runs()
        with suppress(EngineError):
            self.load = self._meter.sample(
                {device for run in runs if run.holds_devices for device in run.devices}
            )
            before = self.busyness
            self.busyness = next_busyness(before, self.load, time.monotonic(), self._provider.config.busy)
            if self.busyness.why != before.why:
                self._changed()

    def _tidy(self) -> None:
        journal = self._provider.journal
        if self.spare_disk() < 0:
            self._ballast.drop()
        evict_expired(self._provider)
        with suppress(EngineError):
            ours = tuple(one.key for one in self._witnesses)
            self._surveyed = {key for key in self._runtime.runs() if not key.startswith(ours)}
            evict_images(self._runtime.images, journal, self._needs_room)
        evict_for_room(self._provider, self._state_needs_room)
        if self.spare_disk() > self._min_free:
            self._ballast.hold()

    def _state_needs_room(self) -> bool:
        return (free_space(self._provider.state) or 0) < 2 * self._min_free

    def _needs_room(self) -> bool:
        free = free_space(self.engine.folder)
        return free is not None and free < self._min_free + self._provider.machine.host_disk // 2
