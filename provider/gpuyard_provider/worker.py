"""Takes one run from whatever phase the journal has it in to its end."""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gpuyard_protocol.chain.reader import Reader
from gpuyard_protocol.errors import ChainError, InputError, NotFoundError, ResultError
from gpuyard_protocol.model.images import Image, parse_image
from gpuyard_protocol.model.spec import NewerSpecError, Spec, decode_spec, encode_spec
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_protocol.model.units import parse_duration, parse_size
from gpuyard_protocol.wire.archive import file_digest, repack
from gpuyard_provider.background import finishes_within, in_background
from gpuyard_provider.config import JobsConfig
from gpuyard_provider.journal import Journal
from gpuyard_provider.machine import Machine
from gpuyard_provider.pulling import pull_image
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runs import Phase, Run, RunError
from gpuyard_provider.runtime.interface import EngineError, Exit, Runtime, Step

log = logging.getLogger(__name__)

FRAMEWORK_LABEL = "gpuyard.framework"
OUTAGE_PATIENCE = 120
_KILLED = (137, 143, 255)


@dataclass(frozen=True)
class Workshop:
    """What all workers share. `changed` wakes the daemon."""

    reader: Reader
    journal: Journal
    runtime: Runtime
    machine: Machine
    jobs: JobsConfig
    state: Path
    changed: Callable[[], None]


class Worker:
    """Each step is written down before it is taken, so a new daemon can pick up where a killed one stood."""

    def __init__(self, shop: Workshop, key: str) -> None:
        self._shop = shop
        self._runtime = shop.runtime
        self._key = key
        self._files = RunFiles.of(shop.state, key)
        self._stopping = threading.Event()
        self._lost_engine = False

    def stop(self) -> None:
        """Call this after giving the run its verdict."""
        self._stopping.set()

    def work(self) -> None:
        if self._run.verdict:
            self.stop()
        while (run := self._run).phase is not Phase.PACK:
            self._attempt(self._prepare if run.phase is Phase.PULL else self._run_container)
            if self._run.verdict:
                self._attempt(self._halt)  # From the next phase on, its GPUs are another run's.
                self._enter(Phase.PACK)
            else:
                self._enter(Phase.DATA if run.phase is Phase.PULL and run.data_image else Phase.TRAIN)
        self._attempt(self._pack)
        self._finish()

    @property
    def _run(self) -> Run:
        return self._shop.journal.run(self._key)

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            self._through_outages(step)
        except RunError as error:
            self._fail(error)
        except OSError as error:
            cause = "host_disk_full" if error.errno == errno.ENOSPC else "host_io_error"
            self._fail(
                RunError(Reason.PROVIDER_FAILED, cause, f"the provider's disk failed: {error.strerror}")
            )
        except Exception:
            log.exception("Run %s met a fault in the daemon.", self._key)
            self._fail(RunError(Reason.PROVIDER_FAILED, "daemon_error", "the provider's daemon failed"))

    def _through_outages(self, step: Callable[[], None]) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                return step()
            except (EngineError, ChainError, NotFoundError) as error:
                engine = isinstance(error, EngineError)
                self._lost_engine |= engine
                failures = 1 if time.monotonic() - began > OUTAGE_PATIENCE else failures + 1
                if failures == 1:
                    log.warning("Run %s waits: %s", self._key, error)
                if not engine and self._stopping.is_set():
                    return None
                if failures > OUTAGE_PATIENCE:
                    part = "engine" if engine else "node"
                    raise RunError(Reason.PROVIDER_FAILED, f"{part}_failed", f"the {part} is down") from None
                time.sleep(1)

    def _fail(self, error: RunError) -> None:
        run = self._shop.journal.give_verdict(self._key, error.ending)
        if run.phase is Phase.PACK and run.verdict and run.verdict.reason is Reason.FINISHED:
            self._shop.journal.change(self._key, verdict=error.ending)  # No result, no success.
        self._files.say(str(error))

    def _enter(self, phase: Phase) -> None:
        run, now = self._run, time.time()
        self._shop.journal.change(
            self._key, phase=phase, launched=False, phase_began_at=now, phase_seconds=_timed(run, now)
        )
        self._shop.changed()

    def _prepare(self) -> None:
        run = self._run
        images = [_image(name) for name in (run.data_image, run.train_image) if name]
        if run.spec is None:
            self._shop.journal.change(self._key, spec=encode_spec(self._read_spec(run)).decode())
        for image in dict.fromkeys(images):
            pull_image(self._runtime, image, self._files, self._stopping)
        if not self._stopping.is_set():
            framework = self._runtime.labels(images[-1]).get(FRAMEWORK_LABEL, "")
            self._shop.journal.change(self._key, framework=framework.replace("\0", "")[:128] or None)

    def _read_spec(self, run: Run) -> Spec:
        task = self._shop.reader.task(run.task)
        if task.fingerprint != run.fingerprint:
            raise ChainError(f"Task {run.task} is no longer the task that was assigned.")
        encoded = self._shop.reader.submission(task).spec
        try:
            return decode_spec(encoded)
        except NewerSpecError as error:
            raise RunError(Reason.DECLINED, "spec_too_new", str(error)) from None
        except InputError as error:
            raise RunError(Reason.JOB_FAILED, "invalid_spec", str(error)) from None

    def _run_container(self) -> None:
        run = self._run
        if not run.launched:
            if self._stopping.is_set():
                return
            self._runtime.create(self._step(run))
            self._files.say(f"running the {run.phase} image")
            run = self._shop.journal.change(self._key, launched=True, log_offset=self._files.log_size())
        elif not self._runtime.exists(run.key, run.phase):
            raise RunError(Reason.PROVIDER_FAILED, "container_lost", f"the {run.phase} container is gone")
        elif (unseen := self._runtime.exit(run.key, run.phase)) and unseen.code in _KILLED:
            self._lost_engine |= not unseen.out_of_memory  # A reboot looks like this.
        self._runtime.start(run.key, run.phase)
        ending = _judge(run.phase, self._follow(run), self._lost_engine)
        self._lost_engine = False
        if ending and not self._run.signalled:
            # It ended by itself, perhaps while no daemon ran, and that outweighs a limit that passed since.
            self._shop.journal.change(self._key, verdict=ending)

    def _step(self, run: Run) -> Step:
        spec, machine = decode_spec((run.spec or "").encode()), self._shop.machine
        gpus, is_data = machine.gpus_among(run.devices), run.phase is Phase.DATA
        facts = {"JOB": run.job, "TASK": run.task, "ATTEMPT": run.attempt, "GPU_COUNT": len(gpus)}
        return Step(
            run=run.key,
            phase=run.phase,
            image=_image(run.data_image if is_data else run.train_image),
            command=spec.data_command if is_data else spec.command,
            env=spec.env | {f"GPUYARD_{name}": str(value) for name, value in facts.items()},
            gpus=gpus,
            cpus=machine.cpus_per_device * len(run.devices),
            memory=machine.memory_per_device * len(run.devices),
        )

    def _follow(self, run: Run) -> Exit:
        """Copies the container's output to the log until it stops. A verdict stops it."""
        limit, grace = parse_size(self._shop.jobs.log_limit), parse_duration(self._shop.jobs.stop_grace)
        while True:
            chunks = self._runtime.output(run.key, run.phase)
            copying = in_background(partial(self._files.copy_output, chunks, run.log_offset, limit), run.key)
            while not finishes_within(copying, 0.2):
                if self._stopping.is_set() and not self._runtime.exit(run.key, run.phase):
                    self._signal(run, grace)
            copying.result()
            if self._files.log_size() >= limit:
                self._shop.journal.give_verdict(self._key, Ending(Reason.JOB_FAILED, "log_limit"))
                self._signal(run, grace)
            if outcome := self._runtime.exit(run.key, run.phase):
                return outcome
            time.sleep(0.05)

    def _signal(self, run: Run, grace: int) -> None:
        self._shop.journal.change(self._key, signalled=True)
        self._runtime.stop(run.key, run.phase, grace)

    def _halt(self) -> None:
        if (run := self._run).launched:
            self._runtime.stop(run.key, run.phase, parse_duration(self._shop.jobs.stop_grace))

    def _pack(self) -> None:
        if self._files.result.exists() or not self._runtime.exists(self._key, Phase.TRAIN):
            return
        given, draft = self._files.folder / "output.tar", self._files.folder / "draft.tar"
        try:
            with given.open("wb") as file:
                file.writelines(self._runtime.read_result(self._key))
            left_out = repack(given, draft)
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(self._files.result)
        except ResultError as error:
            raise RunError(Reason.JOB_FAILED, "too_many_files", str(error)) from None
        finally:
            given.unlink(missing_ok=True)
            draft.unlink(missing_ok=True)
        if left_out:
            names = ", ".join(name[:80] for name in left_out[:5])
            self._files.say(f"left {len(left_out)} links or special files out of the result: {names}")

    def _finish(self) -> None:
        run = self._run
        ending = run.verdict
        assert ending is not None
        if self._files.result.exists():
            ending = replace(ending, result_digest=file_digest(self._files.result))
        elif ending.reason is Reason.FINISHED:
            ending = Ending(Reason.PROVIDER_FAILED, "container_lost")
        self._files.say(describe(ending, run))
        now = time.time()
        self._shop.journal.change(self._key, ending=ending, ended_at=now, phase_seconds=_timed(run, now))
        log.info("Task %d: %s.", run.task, describe(ending, run))
        self._shop.changed()


def describe(ending: Ending, run: Run) -> str:
    if ending.reason is Reason.FINISHED:
        return "finished"
    phase = next((name for name in reversed(run.phase_seconds) if name != Phase.PACK), Phase.PULL)
    cause = f"exit code {ending.exit_code}" if ending.cause == "exit_code" else ending.cause
    reason = ending.reason.label
    return f"{reason} in the {phase} phase" + (f": {cause}" if cause not in (None, reason) else "")


def _timed(run: Run, now: float) -> dict[str, float]:
    return run.phase_seconds | {run.phase.value: round(max(now - run.phase_began_at, 0), 3)}


def _image(name: str) -> Image:
    try:
        return parse_image(name)
    except InputError as error:
        raise RunError(Reason.JOB_FAILED, "invalid_image", str(error)) from None


def _judge(phase: Phase, outcome: Exit, lost_engine: bool) -> Ending | None:
    if outcome.code == 0:
        return Ending(Reason.FINISHED) if phase is Phase.TRAIN else None
    if lost_engine:  # An engine that goes down takes its containers with it.
        return Ending(Reason.PROVIDER_FAILED, "engine_restarted", outcome.code)
    return Ending(Reason.JOB_FAILED, "out_of_memory" if outcome.out_of_memory else "exit_code", outcome.code)
