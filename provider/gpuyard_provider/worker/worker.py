"""Takes one run from whatever phase the journal has it in to its end."""

import errno
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from gpuyard_protocol.errors import ChainError, NotFoundError
from gpuyard_protocol.model.causes import HOST_LOSSES, STOPPED_AT_ONCE, TRANSFER_FAILURES, Cause
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_protocol.model.units import parse_duration
from gpuyard_protocol.wire.archive import file_digest
from gpuyard_provider.model.run import Phase, Run, RunError
from gpuyard_provider.model.runtime import EngineError, EngineHangsError, Exit
from gpuyard_provider.runtime.supervisor import STOPPED
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.util.threads import finishes_within, in_background
from gpuyard_provider.worker.artifacts import Keeper
from gpuyard_provider.worker.blame import blame_start
from gpuyard_provider.worker.container_spec import step_of
from gpuyard_provider.worker.context import Workshop
from gpuyard_provider.worker.exit_reason import describe, judge
from gpuyard_provider.worker.images import bring_images, check_fit
from gpuyard_provider.worker.inputs import gather_inputs
from gpuyard_provider.worker.job_spec import Brief
from gpuyard_provider.worker.log_capture import copy_output
from gpuyard_provider.worker.placement import Mover

log = logging.getLogger(__name__)

OUTAGE_TIMEOUT = 120
_WORKED_SECONDS = 10
_MAX_SLOW_FAILURES = 3
_KILLED = (STOPPED, 137, 143, 255)
_LOG_TAIL = 2048


class Worker:
    """Each step is written down before it is taken, so a new daemon can pick up where a killed one stood."""

    def __init__(self, shop: Workshop, key: str) -> None:
        self._shop = shop
        self._runtime = shop.runtime
        self._key = key
        self._files = RunFiles.of(shop.state, key)
        self._stopping = threading.Event()
        self._killed_unseen = False  # The container was found killed, after a time with no engine or daemon.
        self._found_running = self._is_retrying = False
        self._exited: Phase | None = None
        self._opened: tuple[Brief, Keeper] | None = None
        self._copies: dict[tuple[Phase, int], Future[None]] = {}
        self._mover = Mover(shop, shop.conductor, key, self._stopping) if shop.conductor else None

    def stop(self) -> None:
        """Call this after giving the run its verdict."""
        self._stopping.set()

    def work(self) -> None:
        try:
            self._work()
        finally:
            self._close()

    def _work(self) -> None:
        if self._run.verdict:
            self.stop()
        while (run := self._run).phase is not Phase.PACK:
            self._attempt(self._prepare if run.phase is Phase.PULL else self._run_phase)
            if self._run.verdict:
                self._attempt(self._halt)  # From the next phase on, its GPUs are another run's.
                self._enter(Phase.PACK)
            else:
                self._enter(Phase.DATA if run.phase is Phase.PULL and run.data_image else Phase.TRAIN)
        if not self._attempt(self._save_checkpoint):
            self._forgo_pay()
        self._attempt(self._save_result)
        self._finish()

    @property
    def _run(self) -> Run:
        return self._shop.journal.run(self._key)

    def _open(self) -> tuple[Brief, Keeper]:
        if self._opened is None:
            run = self._run
            encoded = self._shop.specs.of(run) if run.spec is None else run.spec.encode()
            brief = self._shop.read_brief(encoded, run)
            self._opened = brief, Keeper(self._shop, run, brief)
        return self._opened

    def _close(self) -> None:
        if opened := self._opened:
            self._opened = None
            opened[1].close()

    def _attempt(self, step: Callable[[], None]) -> bool:
        """Returns False if the step fails. The run then has a verdict."""
        try:
            self._through_outages(step)
            return True
        except RunError as error:
            self._fail(error)
        except OSError as error:
            cause = Cause.HOST_DISK_FULL if error.errno == errno.ENOSPC else Cause.HOST_IO_ERROR
            self._fail(
                RunError(Reason.PROVIDER_FAILED, cause, f"the provider's disk failed: {error.strerror}")
            )
        except Exception:
            log.exception("Run %s met a fault in the daemon.", self._key)
            self._fail(RunError(Reason.PROVIDER_FAILED, Cause.DAEMON_ERROR, "the provider's daemon failed"))
        return False

    def _through_outages(self, step: Callable[[], None]) -> None:
        """A try that worked for a while ends an outage: always while the job runs, and else a few times."""
        failing_since, slow_failures = None, 0
        while True:
            began, self._found_running, self._is_retrying = time.monotonic(), False, failing_since is not None
            try:
                return step()
            except (EngineError, ChainError, NotFoundError) as error:
                engine, now = isinstance(error, EngineError), time.monotonic()
                worked = engine and now - began > _WORKED_SECONDS and not isinstance(error, EngineHangsError)
                slow_failures += worked and not self._found_running
                if failing_since is None or (worked and slow_failures < _MAX_SLOW_FAILURES):
                    failing_since = now
                    log.warning("Task %d waits: %s", self._run.task, error, extra={"task": self._run.task})
                if not engine and self._stopping.is_set():
                    return None
                if now - failing_since > OUTAGE_TIMEOUT:
                    part, cause = ("engine", Cause.ENGINE_FAILED) if engine else ("node", Cause.NODE_FAILED)
                    raise RunError(Reason.PROVIDER_FAILED, cause, f"the {part} is down") from None
                time.sleep(1)

    def _fail(self, error: RunError) -> None:
        run = self._shop.journal.give_verdict(self._key, error.ending)
        if run.phase is Phase.PACK and run.verdict and run.verdict.reason is Reason.FINISHED:
            self._shop.journal.change(self._key, verdict=error.ending)  # No result, no success.
        self._say(str(error))

    def _say(self, message: str) -> None:
        with suppress(OSError):  # On a full disk the run must still end.
            self._files.say(message)

    def _enter(self, phase: Phase) -> None:
        run, now = self._run, time.time()
        self._shop.journal.change(
            self._key, phase=phase, launched=False, phase_began_at=now, phase_seconds=_timed(run, now)
        )
        self._shop.changed()

    def _prepare(self) -> None:
        if not self._stopping.is_set():
            brief, _ = self._open()
            check_fit(self._shop, self._run, brief)
            # From now on the gateway takes its inputs, while the images come.
            run = self._shop.journal.change(
                self._key, spec=brief.encoded.decode(), uploads=tuple(brief.spec.uploads)
            )
            bring_images(self._shop, run, brief, self._files, self._stopping)
            gather_inputs(self._shop, run, brief, self._stopping)
            if self._mover:
                self._mover.ask_for_hosts(brief.spec)

    def _run_phase(self) -> None:
        """In a fleet, that may take a container on one host after another."""
        while mover := self._mover:
            loss = None
            try:
                if not self._run.launched:
                    mover.settle()
                self._run_container()
            except RunError as error:
                if not mover.can_outlive(loss := error):
                    raise
            if (run := self._run).verdict or (run.launched and not (run.signalled or loss)):
                return None
            stopped_at = time.time()
            if run.launched:
                self._signal()
                self._save_for_move()
            mover.depart(loss, stopped_at)
            self._exited = None
        return self._run_container()

    def _save_for_move(self) -> None:
        """If its host has gone, the last periodic copy must do."""
        try:
            if self._run.phase is Phase.TRAIN:
                self._open()[1].save_checkpoint()
        except RunError as error:
            if error.cause not in HOST_LOSSES | TRANSFER_FAILURES:
                raise

    def _must_stop(self) -> bool:
        return self._stopping.is_set() or bool(self._mover and self._run.destination)

    def _run_container(self) -> None:
        run = self._run
        try:
            if run.launched:
                self._adopt(run)
            elif self._stopping.is_set():
                return
            else:
                if not (run := self._create(run)).launched:
                    return
                self._runtime.start(run.key, run.phase)
                self._found_running = True
        except RunError as error:
            raise blame_start(error, run, self._shop.caretaker, lost_engine=self._is_retrying) from None
        self._shop.running_since[run.key] = time.time()
        try:
            with self._open()[1].saving_checkpoints() if run.phase is Phase.TRAIN else nullcontext():
                outcome = self._follow(run)
        finally:
            del self._shop.running_since[run.key]
        self._exited = run.phase
        ending = self._judge(run, outcome)
        if ending and not self._run.signalled:
            # It ended by itself, perhaps while no daemon ran, and that outweighs a limit that passed since.
            self._shop.journal.change(self._key, verdict=ending)

    def _create(self, run: Run) -> Run:
        step = step_of(run, self._open()[0], self._shop.machine, self._files)
        self._runtime.create(replace(step, is_abandoned=self._must_stop))
        self._killed_unseen = False
        if self._mover and self._must_stop():
            self._mover.conductor.runtime.vacate(run.key)
            return run
        self._files.say(f"running the {run.phase} image")
        epoch, offset = self._shop.caretaker.engine.epoch, self._files.log_size()
        return self._shop.journal.change(self._key, launched=True, epoch=epoch, log_offset=offset)

    def _adopt(self, run: Run) -> None:
        if not self._runtime.exists(run.key, run.phase):
            raise RunError(Reason.PROVIDER_FAILED, Cause.CONTAINER_LOST, f"the {run.phase} container is gone")
        if self._mover:  # A pod's start is safe to repeat, and its exit is its own whatever became of us.
            self._runtime.start(run.key, run.phase)
        unseen = self._runtime.exit(run.key, run.phase)
        self._found_running = unseen is None
        if unseen and not self._mover:
            if not unseen.started:  # An engine that crashes can forget a start, so it may have run.
                raise RunError(
                    Reason.PROVIDER_FAILED, Cause.START_INTERRUPTED, "the container's start was cut off"
                )
            # After a restart its exit code may be a program's answer to SIGTERM, or made up by the engine.
            if self._has_new_epoch(run):
                raise RunError(
                    Reason.PROVIDER_FAILED, Cause.ENGINE_RESTARTED, "the host or its engine restarted"
                )
            self._killed_unseen = unseen.code in _KILLED and not unseen.out_of_memory

    def _has_new_epoch(self, run: Run) -> bool:
        return bool(run.epoch) and run.epoch != self._runtime.check().epoch

    def _engine_stopped_it(self, run: Run) -> bool:
        """An engine that goes down stops its containers, and a program may answer that by exiting with 0."""
        if self._killed_unseen or self._shop.caretaker.engine_is_stopping():
            return True
        if self._shop.caretaker.engine.keeps_containers:
            return False
        restarted = self._runtime.has_restarted(run.key, run.phase)
        return self._has_new_epoch(run) if restarted is None else restarted

    def _judge(self, run: Run, outcome: Exit) -> Ending | None:
        if self._run.signalled:
            return None
        if self._engine_stopped_it(run):
            return Ending(Reason.PROVIDER_FAILED, Cause.ENGINE_RESTARTED, outcome.code)
        if outcome.code and (cause := self._shop.caretaker.fault_behind(run)):
            return Ending(Reason.PROVIDER_FAILED, cause, outcome.code)
        return judge(run.phase, outcome, self._files.log_tail(_LOG_TAIL) if outcome.code else b"")

    def _follow(self, run: Run) -> Exit:
        """Copies the container's output to the log until it stops. A verdict stops it."""
        while True:
            copying = self._copy_output(run)
            while not finishes_within(copying, 0.2):
                if self._must_stop() and not self._runtime.exit(run.key, run.phase):
                    self._signal()
            copying.result()
            if outcome := self._runtime.exit(run.key, run.phase):
                return outcome
            if self._stopping.wait(0.25 if self._mover else 0.05) or self._must_stop():
                self._signal()

    def _copy_output(self, run: Run) -> Future[None]:
        """A copy may outlive the outage that interrupted us, and two at once would repeat lines."""
        container = run.phase, run.forming
        if (copying := self._copies.get(container)) is None or copying.done():
            copying = in_background(partial(copy_output, self._shop, run, self._open()[0]), run.key)
            self._copies = {container: copying}
        return copying

    def _signal(self) -> None:
        try:
            self._shop.journal.change(self._key, signalled=True)
        finally:
            self._halt()  # It may be what has filled the journal's disk.

    def _halt(self) -> None:
        if (run := self._run).launched and run.phase is not self._exited:
            at_once = run.verdict is not None and run.verdict.cause in STOPPED_AT_ONCE
            self._runtime.stop(
                run.key, run.phase, 0 if at_once else parse_duration(self._shop.jobs.stop_grace)
            )

    def _has_trained(self) -> bool:
        return self._exited is Phase.TRAIN or self._runtime.exists(self._key, Phase.TRAIN)

    def _save_checkpoint(self) -> None:
        verdict = (run := self._run).verdict
        if (
            verdict
            and verdict.reason is Reason.HANDED_BACK
            and run.loss
            and not self._files.checkpoint.exists()
        ):
            self._shop.journal.change(self._key, verdict=Ending(Reason.PROVIDER_FAILED, run.loss))
        if verdict and self._has_trained():
            self._open()[1].save_last_checkpoint(verdict.reason)

    def _forgo_pay(self) -> None:
        """With no checkpoint, a hand-back would bill for work that is lost."""
        verdict = (run := self._run).verdict
        if verdict and verdict.reason is Reason.HANDED_BACK and Phase.TRAIN in run.phase_seconds:
            failure = Ending(Reason.PROVIDER_FAILED, Cause.CHECKPOINT_NOT_SAVED)
            self._shop.journal.change(self._key, verdict=failure)

    def _save_result(self) -> None:
        if self._files.result.exists() or self._has_trained():
            self._open()[1].save_result()

    def _finish(self) -> None:
        run = self._run
        ending = run.verdict
        assert ending is not None
        if self._files.result.exists():
            ending = replace(ending, result_digest=file_digest(self._files.result))
        elif ending.reason is Reason.FINISHED:
            ending = Ending(Reason.PROVIDER_FAILED, Cause.CONTAINER_LOST)
        self._say(describe(ending, run))
        self._close()  # Whoever sees the end on chain must find the whole log in the bucket.
        self._files.drop_fills()
        now, gpu_use = time.time(), self._shop.caretaker.gpu_meter.mean(self._key)
        self._shop.journal.change(
            self._key, ending=ending, ended_at=now, gpu_use=gpu_use, phase_seconds=_timed(run, now)
        )
        facts = {
            "task": run.task,
            "cluster": run.cluster,
            "reason": ending.reason.label,
            "cause": ending.cause,
        }
        log.info("Task %d: %s.", run.task, describe(ending, run), extra=facts)


def _timed(run: Run, now: float) -> dict[str, float]:
    return run.phase_seconds | {run.phase.value: round(max(now - run.phase_began_at, 0), 3)}
