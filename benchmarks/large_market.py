"""The commands and a daemon's start, with 10,000 clusters and 100,000 tasks on chain and with none."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from statistics import median

import httpx

from figures import Figure, local_market, timed
from gpuyard_devnet.accounts import funded_account
from gpuyard_devnet.market import Devnet, Layout
from gpuyard_devnet.processes import Processes
from gpuyard_devnet.providers import start_daemon, wait_until_open
from gpuyard_protocol.chain.contract.calls import Calls
from gpuyard_protocol.chain.contract.reader import Reader
from gpuyard_protocol.chain.funds import Funds
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.chain.tx.sender import Sender
from gpuyard_protocol.local.config import Config
from gpuyard_protocol.model.gpus import gpu_id
from gpuyard_protocol.model.types import GpuClass, Order, Terms

CLUSTERS, TASKS, PROVIDERS = 10_000, 100_000, 200
# A tenth of each are of the class that the measured job and daemon use.
_CLASSES = [GpuClass(gpu_id("cpu"), 1), *(GpuClass(gpu_id("h100-80gb"), size) for size in range(1, 10))]
_BATCH, _TURNS = 50, 5

Steps = dict[str, Callable[[], float]]


def figures() -> Iterator[Figure]:
    with local_market(Layout()) as large, local_market(Layout()) as empty:
        fill(*large)
        yield from compare(_steps(*large), _steps(*empty))


def compare(large: Steps, empty: Steps) -> Iterator[Figure]:
    for name in large:
        turns = [(large[name](), empty[name]()) for _ in range(_TURNS)]
        ours, baseline = map(median, zip(*turns, strict=True))
        yield Figure(f"{name}, in a large market", ours, "an empty one", baseline, 2)


def fill(devnet: Devnet, processes: Processes) -> None:
    """The clusters are open and ask more than the tasks offer, so all stay in the lists that are searched."""
    # The measured cluster is free, so it is the tasks' length that keeps them from it.
    _command(
        devnet, processes, "provider", "price", "--config", devnet.providers[0].config, "--longest-task=1d"
    )
    processes.stop("provider-0")
    with closing(Node(devnet.rpc)) as node:
        reader, calls = Reader(node, devnet.scheduler), Calls(devnet.scheduler)
        each, image = CLUSTERS // PROVIDERS, devnet.images["shell"]
        for number in range(PROVIDERS):
            with closing(Sender(node, funded_account(node))) as sender:
                shapes = [_CLASSES[(number + offset) % len(_CLASSES)] for offset in range(each)]
                Funds(reader, sender).top_up(reader.rules.stake * each)
                for half in (shapes[::2], shapes[1::2]):
                    sender.transact(
                        calls.batch(
                            [
                                calls.list_cluster(gpu_class, 1000 + number, 86400, open_now=True)
                                for gpu_class in half
                            ]
                        )
                    )
                terms = Terms(max_price=1, time_limit=2 * 86400)
                orders = [
                    Order("", image, _CLASSES[offset % len(_CLASSES)], terms) for offset in range(_BATCH)
                ]
                Funds(reader, sender).top_up(terms.escrow * TASKS // PROVIDERS)
                for _ in range(TASKS // PROVIDERS // _BATCH):
                    sender.transact(calls.submit(orders))
        newest = reader.task_count() - 1
    while not httpx.get(f"{devnet.stats}/v1/tasks/{newest}", trust_env=False, timeout=60).is_success:
        time.sleep(1)
    start_daemon(processes, "provider-0", devnet.providers[0].config)


def _command(devnet: Devnet, processes: Processes, *words: str) -> float:
    settings = {"RPC": devnet.rpc, "SCHEDULER": devnet.scheduler, "STATS": devnet.stats}
    settings |= {"PRIVATE_KEY": devnet.accounts[0].key, "HOME": str(processes.folder / "client")}
    env = os.environ | {f"GPUYARD_{name}": value for name, value in settings.items()}
    program = [sys.executable, "-m", "gpuyard_cli", *words]
    return timed(
        lambda: subprocess.run(
            program, env=env, cwd=processes.folder, check=True, capture_output=True, timeout=120
        )
    )


def _steps(devnet: Devnet, processes: Processes) -> Steps:
    market, provider = Config(rpc=devnet.rpc, scheduler=devnet.scheduler), devnet.providers[0]
    wait = partial(wait_until_open, processes, "provider-0", market, provider.address)
    command = partial(_command, devnet, processes)

    def start() -> float:
        processes.stop("provider-0")
        return timed(lambda: (start_daemon(processes, "provider-0", provider.config), wait()))

    wait()
    return {
        "`run`": partial(
            command, "run", "--gpu", "cpu", "--image", devnet.images["shell"], "--yes", "--", "true"
        ),
        "`status`": partial(command, "status", "0"),
        "`jobs`": partial(command, "jobs"),
        "A daemon's start, until it is open": start,
    }
