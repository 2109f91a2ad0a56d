"""One fault at a time. The chaos run has them all at once."""

import json
import threading
import time
from dataclasses import replace

import pytest

from gpuyard_devnet.node import start_node
from gpuyard_devnet.processes import Processes
from gpuyard_protocol.model.images import parse_image
from gpuyard_provider.context import Provider
from gpuyard_provider.model.run import Phase, Run, RunError
from gpuyard_provider.model.runtime import Grant, Step
from gpuyard_provider.runtime import pull as pulling
from gpuyard_provider.runtime.errors import pull_failure
from support.rpc_proxy import RpcProxy
from support.waiting import eventually
from support.yard import HOLD, reaches


@pytest.fixture
def anvil(tmp_path):
    """Its own, as a reorg would harm other tests."""
    processes = Processes(tmp_path / "anvil")
    try:
        yield start_node(processes)
    finally:
        processes.stop_all()


def test_a_finish_that_a_reorg_undid_is_reported_again_and_the_job_does_not_run_again(yard):
    yard.add_daemon()
    job = yard.submit(f"echo started; {HOLD}")
    reaches(job, "training")
    before = yard.chain.node.block().number
    yard.release()
    job.wait(60)
    eventually(lambda: not yard.containers())
    yard.chain.node.rpc.request("anvil_reorg", yard.chain.node.block().number - before, [])
    assert yard.market.job(job.id).wait(60).status == "finished"
    assert list(job.logs()).count("started") == 1


@pytest.mark.long
def test_a_node_that_falls_behind_stops_no_job(yard):
    with RpcProxy(yard.chain.rpc) as proxy:
        daemon = yard.add_daemon(rpc=proxy.url)
        old = json.dumps({"result": yard.chain.node.raw_block()}).encode()
        job = yard.submit(HOLD)
        reaches(job, "training")
        proxy.hook = lambda method, params: (lambda _: (200, old)) if params[:1] == ["latest"] else None
        eventually(lambda: "The node is behind" in daemon.log)
        daemon.kill()
        daemon.start()
        asked = len(proxy.methods)
        eventually(lambda: len(proxy.methods) > asked + 20)
        proxy.hook = lambda method, params: None
        yard.release()
        assert (job.wait(60).status, job.status().attempts) == ("finished", 1)


def test_a_task_whose_logs_the_node_leaves_out_is_found_all_the_same(yard):
    with RpcProxy(yard.chain.rpc) as proxy:
        yard.add_daemon(rpc=proxy.url)

        def hide_all_but_searches(method, params):
            if method == "eth_getLogs" and not params[0]["topics"]:
                return lambda _: (200, b'{"result": []}')
            return None

        proxy.hook = hide_all_but_searches
        assert yard.submit("true").wait(90).status == "finished"


@pytest.mark.long
def test_nonsense_from_a_node_does_not_end_the_daemon(yard):
    with RpcProxy(yard.chain.rpc) as proxy:
        yard.add_daemon(rpc=proxy.url)
        for method in ("eth_call", "eth_estimateGas", "eth_getLogs", "eth_getTransactionReceipt"):
            for result in (b"null", b"[1]"):
                proxy.fail(method, lambda _, result=result: (200, b'{"result": %s}' % result))
        assert yard.submit("true").wait(90).status == "finished"


@pytest.mark.parametrize("sign", ["the epoch", "the shell's exit code"])
def test_a_job_that_a_reboot_stopped_has_not_finished_whatever_its_exit_code(yard, sign):
    daemon, text = yard.add_daemon(), f"trap 'exit 0' TERM; echo ready; {HOLD}"
    job = yard.submit(["env", "sh", "-c", text] if sign == "the epoch" else text, retries=0)
    eventually(lambda: job.status().status == "training" and "ready" in job.logs())
    daemon.stop()
    yard.engine.api.stop(yard.containers(status="running")[0])
    with Provider(daemon.config) as provider:
        [run] = provider.journal.open_runs()
        assert run.epoch == provider.runtime.check().epoch != ""
        if sign == "the epoch":
            provider.journal.change(run.key, epoch="of the boot before")
    daemon.start()
    assert (job.wait(60).reason, job.status().cause) == ("provider_failed", "engine_restarted")


def test_a_container_whose_start_the_engine_may_have_forgotten_is_not_started_again(yard):
    daemon = yard.add_daemon()
    daemon.kill()
    job = yard.market.job(yard.chain.submit(image=yard.engine.images["shell"]))
    run = replace(
        Run.of(yard.chain.reader.task(job.id), 0, ("cpu-0",), time.time()), phase=Phase.TRAIN, launched=True
    )
    with Provider(daemon.config) as provider:
        provider.journal.add(run)
        image, limits = parse_image(run.train_image), provider.machine.limits(1)
        provider.runtime.create(Step(run.key, run.phase, image, "echo twice", {}, Grant(), limits))
    daemon.start()
    assert (job.wait(60).reason, job.status().cause) == ("provider_failed", "start_interrupted")
    assert "twice" not in job.logs()


@pytest.mark.parametrize(
    "settings", [{"User": "cgroup"}, {"WorkingDir": "/bin/sh/x"}, {"Volumes": {"/proc/x": {}}}]
)
def test_a_train_image_that_cannot_start_does_not_make_the_data_phase_free(yard, settings):
    yard.add_daemon()
    image = yard.engine.push("unstartable", **settings)
    job = yard.submit("true", image=image, data_image=yard.engine.images["shell"], data_command="true")
    assert (job.wait(60).reason, job.status().cause) == ("job_failed", "cannot_start")


class Registry:
    """Gives each pull the next of these courses: some progress, and then perhaps a failure or a stall."""

    def __init__(self, *courses):
        self.courses = list(courses)

    def pull(self, image, login):
        for step in self.courses.pop(0):
            if isinstance(step, str):
                raise pull_failure(image, step)
            time.sleep(step)
            yield 2**20


def pulled(registry, said):
    pulling.pull_image(registry, parse_image("a.example/b"), said.append, threading.Event())


def test_a_pull_may_be_slow_or_break_once_but_not_stall_or_be_limited(monkeypatch):
    for name, value in (("STALL_SECONDS", 2), ("PROGRESS_SECONDS", 0), ("_PAUSES", (0, 0))):
        monkeypatch.setattr(pulling, name, value)
    pulled(Registry([0, "unexpected EOF"], [0.1] * 25), said := [])
    assert "pulled 1MB so far" in said
    for course, cause in (([0, 60], "pull_stalled"), (["toomanyrequests: slow down"], "pull_rate_limited")):
        with pytest.raises(RunError) as caught:
            pulled(Registry(course), said)
        assert (caught.value.ending.reason.label, caught.value.ending.cause) == ("provider_failed", cause)
