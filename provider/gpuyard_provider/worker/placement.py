"""A run's way from host to host. Its first placement, a migration and a re-forming are one case."""

import threading
import time
from dataclasses import dataclass, replace

from gpuyard_protocol.model.causes import HOST_LOSSES, Cause
from gpuyard_protocol.model.spec import Spec
from gpuyard_protocol.model.types import Reason
from gpuyard_provider.fleet.controller import Conductor
from gpuyard_provider.model.fleet import hosts_of
from gpuyard_provider.model.run import Run, RunError
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.worker.context import Workshop
from gpuyard_provider.worker.images import disk_needed, image_named

_MAX_LOSSES = 5


@dataclass(frozen=True)
class Mover:
    shop: Workshop
    conductor: Conductor
    key: str
    stopping: threading.Event

    @property
    def _run(self) -> Run:
        return self.shop.journal.run(self.key)

    def ask_for_hosts(self, spec: Spec) -> None:
        if (run := self._run).needs is None or run.forming or self.stopping.is_set():
            return
        images = (image_named(one) for one in (run.data_image, run.train_image) if one)
        builds = [
            set(facts.architectures) for facts in map(self.shop.runtime.images.describe, images) if facts
        ]
        built_for = set.intersection(*builds) if builds else set()
        if builds and not built_for:
            raise RunError(
                Reason.JOB_FAILED, Cause.IMAGE_UNUSABLE, "the two images have no architecture in common"
            )
        needs = replace(
            run.needs, memory=spec.memory, disk=disk_needed(spec), architectures=tuple(sorted(built_for))
        )
        self._change(needs=needs, waiting_since=time.time())

    def settle(self) -> None:
        """Returns when the run has its hosts, or is stopping. No container of it is running."""
        while not (run := self._run).destination:
            if run.devices or self.stopping.wait(0.05):
                return
        if run.forming:
            self.conductor.runtime.vacate(run.key)
            files = RunFiles.of(self.shop.state, run.key)
            if files.checkpoint.exists():
                files.fill("checkpoint").unlink(missing_ok=True)
                files.fill("checkpoint").hardlink_to(files.checkpoint)
            source = "its checkpoint" if files.fills("checkpoint") else "the start, as it has no checkpoint"
            files.say(f"the job has changed hosts, and goes on from {source}")
        self.conductor.note_arrival(run)
        arrival = {"forming": run.forming + 1, "settled_at": time.time(), "waiting_since": None}
        self._change(devices=run.destination, destination=(), origin=(), loss=None, **arrival)

    def can_outlive(self, error: RunError) -> bool:
        """Whether other hosts could make that good. What has started must be able to resume."""
        run = self._run
        if error.cause == Cause.POD_REFUSED:
            self.conductor.shun(hosts_of(run.devices))
        may_start_again = not run.launched or bool(run.needs and run.needs.resumable)
        return error.cause in HOST_LOSSES and may_start_again and run.losses < _MAX_LOSSES and not run.verdict

    def depart(self, loss: RunError | None, stopped_at: float) -> None:
        """Call this when its containers have stopped, and its checkpoint is saved."""
        run = self._run
        self.conductor.runtime.vacate(run.key)
        fields: dict[str, object] = {"launched": False, "signalled": False, "waiting_since": stopped_at}
        if loss:
            fields |= {"devices": (), "destination": (), "origin": hosts_of(run.devices), "why": str(loss)}
            fields |= {"loss": loss.cause, "losses": run.losses + 1}
        self._change(**fields)

    def _change(self, **fields: object) -> None:
        self.shop.journal.change(self.key, **fields)
        self.shop.changed()
