"""The placement in a fleet. A run's first hosts, a migration and a group's re-forming are one case."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from gpuyard_protocol.model.causes import HOST_LOSSES, Cause
from gpuyard_protocol.model.spec import Spec
from gpuyard_protocol.model.types import Reason
from gpuyard_provider.host.disks import largest_in_transit
from gpuyard_provider.model.fleet import hosts_of
from gpuyard_provider.model.machine import Machine
from gpuyard_provider.model.run import Run, RunError
from gpuyard_provider.model.runtime import EngineError, FleetRuntime, Grant, Limits
from gpuyard_provider.storage.journal.runs import RunStore
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.worker.job_spec import disk_needed, images_of
from gpuyard_provider.worker.placement import Allocation

_MAX_LOSSES = 5
_POLL_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class FleetPlacement:
    """The fleet's planner chooses the hosts, and leaves them in the journal as the run's destination."""

    runtime: FleetRuntime
    runs: RunStore
    state: Path
    hosts: Callable[[], Machine]
    note_arrival: Callable[[Run], None]
    shun: Callable[[Iterable[str]], None]
    wake: Callable[[], None]

    def machine(self) -> Machine:
        """Raises while the hosts are unknown, so that no job is held to limits of nothing."""
        if not (machine := self.hosts()).devices:
            raise EngineError(machine.missing or "")
        return machine

    def check_fit(self, run: Run, spec: Spec) -> None:
        """The planner asks that of each host, so this only waits for them to be known."""
        self.machine()

    def request(self, run: Run, spec: Spec) -> None:
        if run.fleet is None or run.generation:  # A single host's daemon may have begun it.
            return
        described = map(self.runtime.images.describe, images_of(run))
        builds = [set(facts.architectures) for facts in described if facts]
        built_for = tuple(sorted(set.intersection(*builds))) if builds else ()
        if builds and not built_for:
            message = "the two images have no architecture in common"
            raise RunError(Reason.JOB_FAILED, Cause.IMAGE_UNUSABLE, message)
        known = run.fleet.requirements
        requirements = replace(known, memory=spec.memory, disk=disk_needed(spec), architectures=built_for)
        self.runs.request_hosts(run.key, requirements, time.time())
        self.wake()

    def acquire(self, key: str, stopping: threading.Event) -> None:
        while not (run := self.runs.get(key)).destination:
            if run.devices or stopping.wait(_POLL_SECONDS):
                return
        if run.generation:
            self.runtime.vacate(key)
            self._resume_from_checkpoint(RunFiles.of(self.state, key))
        self.note_arrival(run)
        self.runs.arrive(key, time.time())
        self.wake()

    def allocation(self, run: Run) -> Allocation:
        devices, hosts = self.machine().among(set(run.devices)), hosts_of(run.devices)
        if len(devices) < len(run.devices):
            message = "the machine no longer has the job's GPUs"
            raise RunError(Reason.PROVIDER_FAILED, Cause.HOST_LOST, message)
        gpus = sum(not device.is_cpu for device in devices) // len(hosts)
        shares = (astuple(device.share) for device in devices if device.share)
        smallest = Limits(*map(min, zip(*shares, strict=True)))
        return Allocation(gpus, Grant(nvidia=run.devices[:gpus]), smallest * (run.size // len(hosts)), hosts)

    def abandon(self, run: Run) -> None:
        self.runtime.vacate(run.key)

    def can_move(self, run: Run) -> bool:
        return run.fleet is not None and run.fleet.requirements.resumable

    def must_move(self, run: Run) -> bool:
        return bool(run.destination)

    def survives(self, run: Run, error: RunError) -> bool:
        """What has started must be able to resume."""
        if error.cause is Cause.POD_REFUSED:
            self.shun(hosts_of(run.devices))
        if error.cause not in HOST_LOSSES or run.verdict or run.fleet is None:
            return False
        return (not run.launched or self.can_move(run)) and run.fleet.losses < _MAX_LOSSES

    def release(self, run: Run, stopped_at: float, loss: RunError | None) -> None:
        self.runtime.vacate(run.key)
        self.runs.depart(run.key, stopped_at, loss)
        self.wake()

    def archive_limit(self, run: Run) -> int:
        return min(self.machine().limits(run.size).disk, largest_in_transit(self.state))

    def _resume_from_checkpoint(self, files: RunFiles) -> None:
        if files.checkpoint.exists():
            files.fill("checkpoint").unlink(missing_ok=True)
            files.fill("checkpoint").hardlink_to(files.checkpoint)
        source = "its checkpoint" if files.fills("checkpoint") else "the start, as it has no checkpoint"
        files.say(f"the job has changed hosts, and goes on from {source}")
