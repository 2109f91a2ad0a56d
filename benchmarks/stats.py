"""The stats service at the size of the version 3 snapshot, and its indexer beside web3.py."""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from importlib import resources
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import httpx
import psutil
from eth_utils.address import to_checksum_address
from web3 import Web3

from gpuyard_devnet.accounts import funded_account
from gpuyard_devnet.market import start_stats
from gpuyard_devnet.node import start_node
from gpuyard_devnet.processes import Processes
from gpuyard_protocol.chain.contract.calls import Calls
from gpuyard_protocol.chain.contract.fingerprints import fingerprint
from gpuyard_protocol.chain.contract.reader import Reader
from gpuyard_protocol.chain.deploy import deploy_market
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.chain.tx.sender import Sender
from gpuyard_protocol.local.config import Config
from gpuyard_protocol.model.gpus import parse_gpu
from gpuyard_protocol.model.spec import Spec, encode_spec
from gpuyard_protocol.model.types import Ending, Order, Reason, Rules, Terms, Update
from gpuyard_stats.database import Database
from gpuyard_stats.indexer import Indexer
from gpuyard_stats.refresher import Refresher
from gpuyard_stats.rows import KINDS
from gpuyard_stats.store import Store
from reference_market import fill

_BATCH, _BATCHES = 50, 60
_CALLERS, _REQUESTS = 16, 500


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def compare(what: str, figure: float, baseline: str, other: float) -> None:
    print(f"{what}: {figure * 1000:.2f} ms, and {baseline} {other * 1000:.2f} ms: {figure / other:.2f}x")


def run_jobs(sender: Sender, scheduler: str) -> None:
    calls, shape, image = (
        Calls(scheduler),
        parse_gpu("H100")[0],
        f"registry.example/lab/train@sha256:{'0' * 64}",
    )
    sender.transact(calls.batch([calls.list_cluster(shape, 0, 86400, open_now=True)] * _BATCH))
    for first in range(0, _BATCH * _BATCHES, _BATCH):
        specs = [
            encode_spec(Spec(name=f"job {first + n}", framework="jax", command="x" * 240))
            for n in range(_BATCH)
        ]
        sender.transact(
            calls.submit(
                [Order(image, image, shape, Terms(0, 3600), (n,), (), specs[n]) for n in range(_BATCH)]
            )
        )
        prints = [fingerprint(sender.address, n, image, image, specs[n]) for n in range(_BATCH)]
        sender.transact(
            calls.report([Update(first + n, prints[n], Ending(Reason.FINISHED)) for n in range(_BATCH)])
        )


def indexing(reader: Reader, rpc: str, folder: Path) -> None:
    def ours(turn: int) -> float:
        with closing(Database(str(folder / f"indexed-{turn}.sqlite"))) as database:
            indexer = Indexer(reader, Store(database, reader.node.chain_name, reader.market.scheduler))
            return seconds(lambda: any(indexer.step() for _ in range(1000)))

    abi = json.loads(
        resources.files("gpuyard_protocol.chain").joinpath("artifacts/Scheduler.json").read_text()
    )["abi"]
    web3, address = Web3(Web3.HTTPProvider(rpc)), to_checksum_address(reader.market.scheduler)
    contract, logs = (
        web3.eth.contract(address, abi=abi),
        len(reader.logs(range(reader.node.block().number + 1), KINDS)),
    )
    took = median(map(ours, range(3)))
    plain: dict[str, Callable[[], object]] = {
        "a contract event's get_logs": lambda: [
            contract.events[kind.__name__].get_logs(from_block=0) for kind in KINDS
        ],
        "eth.get_logs, which decodes nothing": lambda: web3.eth.get_logs(
            {"address": address, "fromBlock": 0}
        ),
    }
    print(f"The indexer reads, decodes and stores {logs / took:,.0f} logs a second:")
    for name, read in plain.items():
        print(f"  {seconds(read) / took:.1f}x the rate of web3.py with {name}")


def refresh_seconds(reader: Reader, path: Path, share: float) -> float:
    with closing(Database(str(path))) as database:
        store = Store(database, reader.node.chain_name, reader.market.scheduler)
        fill(store, reader.node.block(), share)
        refresher, times = Refresher(Indexer(reader, store), store, {}), []
        for _ in range(50):
            reader.node.rpc.request("evm_mine")
            times.append(seconds(refresher.refresh))
        assert refresher.snapshot.refresh.error is None
        return median(times)


async def latencies(port: int, path: str) -> list[float]:
    """Over bare sockets, as an HTTP library would cost more than the service does."""

    async def call() -> list[float]:
        incoming, outgoing = await asyncio.open_connection("127.0.0.1", port)
        times = []
        for _ in range(_REQUESTS // 5):
            began = time.perf_counter()
            outgoing.write(f"GET {path} HTTP/1.1\r\nHost: stats\r\n\r\n".encode())
            head = await incoming.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200")
            await incoming.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
            times.append(time.perf_counter() - began)
        outgoing.close()
        return times

    return [
        seconds for times in await asyncio.gather(*(call() for _ in range(_CALLERS))) for seconds in times
    ]


def serving(url: str, pid: int) -> None:
    times: dict[str, list[float]] = {"/v1/stats": [], "/healthz": []}
    for path in [*times] * 5:
        times[path] += asyncio.run(latencies(int(url.rpartition(":")[2]), path))
    stats, health = (quantiles(found, n=100)[98] for found in times.values())
    compare("p99 of /v1/stats", stats, "of /healthz", health)
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:

        def page(**query: Any) -> float:
            return median(
                seconds(lambda: http.get("/v1/tasks", params=query).raise_for_status()) for _ in range(50)
            )

        compare("A deep page of /v1/tasks", page(cursor=1000), "the first", page())
        compare("A page for which no task matches", page(framework="none"), "the first", page())
        for path in ("/v1/clusters", "/v1/overview", "/metrics"):
            http.get(path).raise_for_status()
    print(f"Memory: {psutil.Process(pid).memory_info().rss / 2**20:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the snapshot's size")
    share = parser.parse_args().share
    with tempfile.TemporaryDirectory() as name:
        processes = Processes(folder := Path(name))
        try:
            rpc = start_node(processes)
            with closing(Node(rpc)) as node, closing(Sender(node, funded_account(node), folder)) as sender:
                run_jobs(sender, busy := deploy_market(sender, Rules()))
                indexing(Reader(node, busy), rpc, folder)
                reader = Reader(node, deploy_market(sender, Rules()))
                small = refresh_seconds(reader, folder / "small.sqlite", share / 10)
                compare(
                    "A refresh",
                    refresh_seconds(reader, folder / "stats.sqlite", share),
                    "at a tenth of the size",
                    small,
                )
            market = start_stats(processes, Config(rpc=rpc, scheduler=reader.market.scheduler))
            serving(market.stats or "", processes.pid("stats"))
        finally:
            processes.stop_all()


if __name__ == "__main__":
    main()
