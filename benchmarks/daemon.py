"""One daemon with 64 clusters: its rate beside the engine's alone, its memory, and its calls when idle."""

import argparse
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import httpx
import psutil

import gpuyard
from figures import client_of, local_market, timed
from gpuyard_devnet.market import Devnet, Layout
from gpuyard_devnet.processes import Processes
from gpuyard_devnet.providers import start_daemon
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.local.files import write_toml
from gpuyard_protocol.model.images import parse_image
from gpuyard_provider.config import provider_files
from gpuyard_provider.context import Provider
from gpuyard_provider.model.run import Phase
from gpuyard_provider.model.runtime import Grant, Step
from gpuyard_provider.runtime.docker.sandbox import Place, Sandbox, container_config

CLUSTERS = 64
_BLOCK_SECONDS, _IDLE_BLOCKS = 2, 30
_HTTP = httpx.Client(trust_env=False, timeout=60)


@contextmanager
def bare_jobs(devnet: Devnet) -> Iterator[Callable[[int], float]]:
    """`docker pull`, and `docker run --rm` of both containers, with a job's settings.

    A call returns the seconds until the second has exited, which leaves out the removal.
    """
    image = parse_image(devnet.images["shell"])
    with Provider(Path(devnet.providers[0].config)) as provider:
        limits, facts = provider.machine.limits(1), provider.runtime.images.describe(image)
    assert facts is not None
    api = docker.APIClient(devnet.docker_host, timeout=600, max_pool_size=CLUSTERS)

    def run(number: int) -> float:
        began, containers = time.monotonic(), []
        api.pull(image.repository, image.version, auth_config={})
        place = Place(f"bare-{number}", {}, "none", podman=False)
        for phase in (Phase.DATA, Phase.TRAIN):
            step = Step("", phase, image, ("true",), {}, Grant(), limits)
            config = container_config(step, facts, Sandbox(), place)
            container = api.create_container_from_config(config)  # type: ignore[no-untyped-call]
            api.start(container)
            assert api.wait(container)["StatusCode"] == 0
            containers.append(container)
        seconds = time.monotonic() - began
        for container in containers:
            api.remove_container(container)
        for folder in step.folders:
            api.remove_volume(f"bare-{number}-{folder}")
        return seconds

    with closing(api):
        yield run


def engine_rate(devnet: Devnet, jobs: int) -> float:
    with bare_jobs(devnet) as run, ThreadPoolExecutor(CLUSTERS) as pool:
        return jobs / timed(lambda: list(pool.map(run, range(jobs))))


def daemon_rate(devnet: Devnet, jobs: int, *, with_data: bool = True) -> tuple[float, int]:
    """Jobs a second from opening the clusters on a queue until all is removed, and the most memory used."""
    shell, daemon = devnet.images["shell"], psutil.Process(devnet.providers[0].pid)
    request: gpuyard.JobRequest = {"gpu": "cpu", "image": shell, "command": ["true"]}
    if with_data:
        request["data_image"], request["data_command"] = shell, ["true"]
    with (
        client_of(devnet) as market,
        Provider(Path(devnet.providers[0].config)) as provider,
    ):
        for cluster in provider.clusters():
            provider.journal.operator.cordon(cluster.index)
        while figure(devnet, 'gpuyard_clusters{state="open"}'):
            time.sleep(0.2)
        finished = 'gpuyard_runs_ended_total{reason="finished"}'
        goal, memory = figure(devnet, finished) + jobs, 0
        market.submit_many([request] * jobs)
        began = time.monotonic()
        for cluster in provider.clusters():
            provider.journal.operator.uncordon(cluster.index)
        while figure(devnet, finished) < goal or provider.runtime.runs():
            memory = max(memory, daemon.memory_info().rss)
            time.sleep(0.5)
        rate = jobs / (time.monotonic() - began)
        while not all(cluster.available for cluster in provider.clusters()):
            time.sleep(0.2)
    return rate, memory


def idle_calls(devnet: Devnet, processes: Processes, url: str) -> float:
    """Calls for each block, on a chain with regular blocks."""
    files = provider_files(Path(devnet.providers[0].config))
    processes.stop("provider-0")
    write_toml(files.config, files.read_config().model_copy(update={"rpc": (url,)}))
    with closing(Node(devnet.rpc)) as node:
        node.rpc.request("evm_setIntervalMining", _BLOCK_SECONDS)
    start_daemon(processes, "provider-0", str(files.config))
    time.sleep(10 * _BLOCK_SECONDS)
    calls, block = figure(devnet, "gpuyard_rpc_requests_total"), figure(devnet, "gpuyard_block")
    time.sleep(_IDLE_BLOCKS * _BLOCK_SECONDS)
    return (figure(devnet, "gpuyard_rpc_requests_total") - calls) / (figure(devnet, "gpuyard_block") - block)


def figure(devnet: Devnet, name: str) -> float:
    listen = provider_files(Path(devnet.providers[0].config)).read_config().metrics
    text = _HTTP.get(f"http://{listen}/metrics").text
    return float(re.findall(rf"^{re.escape(name)} (\S+)$", text, re.MULTILINE)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    jobs = parser.parse_args().jobs
    with local_market(Layout(clusters=CLUSTERS)) as (devnet, processes):
        processes.stop("stats")  # It would share the cores with one side only.
        _, early_memory = daemon_rate(devnet, jobs // 10, with_data=False)
        before = engine_rate(devnet, jobs // 10)
        rate, memory = daemon_rate(devnet, jobs // 5)
        alone = (before + engine_rate(devnet, jobs // 10)) / 2
        print(f"Jobs a second: {rate:.2f}, and the engine alone {alone:.2f}: {rate / alone:.0%}")
        memory = max(memory, daemon_rate(devnet, jobs - jobs // 10 - jobs // 5, with_data=False)[1])
        for count, peak in ((jobs // 10, early_memory), (jobs, memory)):
            print(f"Most memory up to job {count}: {peak / 2**20:.0f} MB")
        for name, url in (("HTTP", devnet.rpc), ("a WebSocket", devnet.rpc.replace("http", "ws"))):
            print(f"Calls for each block when idle, over {name}: {idle_calls(devnet, processes, url):.2f}")


if __name__ == "__main__":
    main()
