"""Who pays when the engine, a GPU's set-up or the gateway fails."""

import asyncio
import itertools
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_provider.gateway import reachability
from gpuyard_provider.gateway.certificate import certificate_hash
from gpuyard_provider.model.run import Phase
from gpuyard_provider.model.runtime import EngineError, Exit
from gpuyard_provider.runtime.errors import start_failure
from gpuyard_provider.storage.journal import Journal
from gpuyard_provider.worker import worker
from gpuyard_provider.worker.blame import blame_start
from support.snapshots import run_of, task

RUNC = "runc: runc create failed: unable to start container process: error during container init: "
NOT_FOUND = "no such file or directory: OCI runtime attempted to invoke a command that was not found"
# As Podman 5.8.2 words them.
STALE_CDI = [
    f"{RUNC}failed to fulfil mount request: open /usr/lib/libcuda.so.550.54: {NOT_FOUND}",
    'setting up CDI devices: failed to inject devices: failed to stat CDI host device "/dev/nvidia0": '
    "no such file or directory",
    f"{RUNC}error running createContainer hook #0: fork/exec /usr/bin/nvidia-cdi-hook: {NOT_FOUND}",
    "setting up CDI devices: unresolvable CDI devices nvidia.com/gpu=GPU-0",
]
DOWN = EngineError("It does not answer.")


def caretaker(fault=None):
    return Mock(engine_is_stopping=lambda: False, fault_behind=lambda _: fault)


@pytest.mark.parametrize("message", STALE_CDI)
def test_a_stale_cdi_spec_is_the_providers_failure(message):
    error, run = start_failure(message), run_of(task(0, 0), phase=Phase.TRAIN, data_image="data")
    assert error.ending.reason is Reason.PROVIDER_FAILED
    blamed = blame_start(error, run, caretaker("gpu_failed"), lost_engine=False)
    assert blamed.ending == Ending(Reason.PROVIDER_FAILED, "gpu_failed")


@pytest.mark.parametrize("command", ["train", "CDI devices", "cgroup"])
def test_a_missing_command_is_the_jobs_failure_whatever_its_name(command):
    error = start_failure(f'{RUNC}exec: "{command}": executable file not found in $PATH')
    blamed = blame_start(error, run_of(task(0, 0)), caretaker(), lost_engine=False)
    assert blamed.ending == Ending(Reason.JOB_FAILED, "cannot_start")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, time=worker.time.time)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(worker, "time", clock)
    return clock


@pytest.fixture
def running(tmp_path, clock):
    """A worker whose train container has been started, and its workshop."""
    with closing(Journal(tmp_path)) as journal, patch.object(worker, "Keeper"):
        journal.add(run := run_of(task(0, 0), phase=Phase.TRAIN, launched=True, spec="{}", epoch="first"))
        shop = Mock(journal=journal, state=tmp_path, conductor=None, caretaker=caretaker(), running_since={})
        shop.caretaker.engine.keeps_containers = False
        shop.runtime.check.return_value.epoch = "first"
        shop.runtime.has_restarted.return_value = False
        shop.runtime.exit.return_value = None
        yield worker.Worker(shop, run.key), shop


def verdict(one, follow):
    with patch.object(one, "_follow", side_effect=follow):
        one._attempt(one._run_phase)
    return one._run.verdict.reason.label, one._run.verdict.cause


@pytest.mark.parametrize(
    ("unseen", "code", "expected"),
    [
        (False, 1, ("job_failed", "exit_code")),
        (True, 1, ("job_failed", "exit_code")),
        (False, 137, ("job_failed", "exit_code")),
        (True, 137, ("provider_failed", "engine_restarted")),
    ],
)
def test_an_engine_error_excuses_only_a_kill_that_nobody_saw(running, unseen, code, expected):
    (one, shop), outcome = running, Exit(code, out_of_memory=False)
    shop.runtime.exit.side_effect = [None, outcome if unseen else None]
    assert verdict(one, [DOWN, outcome]) == expected


@pytest.mark.parametrize(("epoch", "reason"), [("first", "finished"), ("second", "provider_failed")])
def test_the_epoch_decides_if_the_engines_events_cannot(running, epoch, reason):
    one, shop = running
    shop.runtime.has_restarted.return_value, shop.runtime.check.return_value.epoch = None, epoch
    assert verdict(one, [Exit(0, out_of_memory=False)])[0] == reason


@pytest.mark.parametrize(("exited", "reason"), [(True, "provider_failed"), (False, "finished")])
def test_a_step_that_keeps_failing_slowly_ends_unless_the_job_is_running(running, clock, exited, reason):
    (one, shop), outcome, tries = running, Exit(0, out_of_memory=False), itertools.count()
    shop.runtime.exit.return_value = outcome if exited else None

    def follow(_):
        clock.sleep(11)
        if next(tries) < 100:
            raise DOWN
        return outcome

    assert verdict(one, follow)[0] == reason
    assert (clock.now < 180) == exited


URL = "https://gateway.invalid:8443"


class Gateway:
    """`answer` is the certificate that the daemon's own probe meets."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.answer, self.own = folder, None, certificate_hash(folder / "pem")
        monkeypatch.setattr(reachability, "probe_gateway", lambda _: self.answer)
        self.restart()

    def restart(self, url=URL):
        self.known = reachability.Reachability(url, self.folder / "pem", self.folder, Mock())

    def passes(self):
        try:
            self.known.check()
        except Error:
            return False
        return True

    def request(self, host=b"gateway.invalid:8443"):
        app = self.known.watching(lambda *_: asyncio.sleep(0))
        asyncio.run(app({"headers": [(b"host", host)]}, None, None))


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    return Gateway(tmp_path, monkeypatch)


@pytest.mark.parametrize("answer", [None, "the router's own"])
def test_a_request_by_the_published_address_outweighs_the_probe_across_restarts(gateway, answer):
    gateway.answer = answer
    assert not gateway.passes()
    for host in (b"localhost:8443", b"gateway.invalid", b"[", b"\xff", b"a:b"):
        gateway.request(host)
    assert gateway.known.is_unreachable
    gateway.request()
    assert not gateway.known.is_unreachable
    gateway.restart()
    assert gateway.passes()
    gateway.restart("https://elsewhere.invalid")
    assert not gateway.passes()


def test_old_requests_do_not_vouch_for_a_gateway_that_has_stopped_answering(gateway):
    gateway.answer = gateway.own
    assert gateway.passes()
    gateway.request()
    gateway.answer = None
    assert not gateway.passes()


def test_a_client_that_never_came_casts_doubt_for_a_while(gateway, monkeypatch):
    gateway.passes()
    gateway.request()
    gateway.known.doubt(since=0)
    assert gateway.passes()
    gateway.known.doubt(since=2**40)
    assert not gateway.passes()
    monkeypatch.setattr(reachability, "time", SimpleNamespace(time=lambda: 2**40))
    assert gateway.passes()
