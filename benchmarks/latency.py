"""How long a warm job takes beside the engine alone, and how soon the daemon acts on a block."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from statistics import median

import gpuyard
from daemon import bare_jobs
from figures import Figure, client_of, local_market, timed
from gpuyard_devnet.market import Devnet, Layout
from gpuyard_devnet.processes import Processes
from gpuyard_devnet.providers import start_daemon
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.local.files import write_toml
from gpuyard_provider.config import provider_files
from gpuyard_provider.util.threads import in_background

_TURNS = 15


def figures() -> Iterator[Figure]:
    with local_market(Layout()) as (devnet, processes), client_of(devnet) as market:
        processes.stop("stats")  # It would share the cores with one side only.
        shell = devnet.images["shell"]

        def run() -> None:
            job = market.submit(
                gpu="cpu", image=shell, command=["true"], data_image=shell, data_command=["true"]
            )
            assert job.wait().status == "finished"

        run()
        ours, bare = [], []
        with bare_jobs(devnet) as run_bare:
            for turn in range(_TURNS):
                time.sleep(1)  # For the daemon to clear away the last job.
                bare.append(run_bare(turn))
                ours.append(timed(run))
        yield Figure(
            "A warm job, from submit to finished", median(ours), "the engine alone", median(bare), 1.5
        )
        for name, url in (("a WebSocket", devnet.rpc.replace("http", "ws")), ("HTTP", devnet.rpc)):
            slowest = max(_reactions(devnet, processes, market, url))
            yield Figure(f"From a 2 s block to the engine, over {name}", slowest, "half a second", 0.5, 1)


def _reactions(devnet: Devnet, processes: Processes, market: gpuyard.Market, url: str) -> Iterator[float]:
    files = provider_files(Path(devnet.providers[0].config))
    config, tap = files.read_config(), _Tap(devnet.docker_host, devnet.images["shell"].partition("@")[2])
    processes.stop("provider-0")
    jobs = config.jobs.model_copy(update={"engine": tap.listen(processes.folder / f"{url[:2]}.sock")})
    write_toml(files.config, config.model_copy(update={"rpc": (url,), "jobs": jobs}))
    with closing(Node(devnet.rpc)) as node:
        node.rpc.request("evm_setIntervalMining", 2)
        start_daemon(processes, "provider-0", str(files.config))
        time.sleep(20)
        for _ in range(8):
            _wait_for_block(node)  # So that the submit is in the next.
            tap.asked_at.clear()
            job = in_background(
                partial(market.submit, gpu="cpu", image=devnet.images["shell"], command=["true"]), "submit"
            )
            not_yet_at = _wait_for_block(node)
            assert job.result().wait().status == "finished"
            assert tap.asked_at[0] > not_yet_at
            yield tap.asked_at[0] - not_yet_at


def _wait_for_block(node: Node) -> float:
    """Returns the last time at which it was known not to be there."""
    not_yet_at, head = time.monotonic(), node.block().number
    while (now := time.monotonic()) and node.block().number == head:
        not_yet_at = now
        time.sleep(0.005)
    return not_yet_at


class _Tap:
    """Stands before the engine's socket, and notes each request that names an image."""

    def __init__(self, engine: str, digest: str) -> None:
        self.asked_at: list[float] = []
        self._engine = engine.removeprefix("unix://")
        self._mark = digest[-32:].encode()

    def listen(self, path: Path) -> str:
        in_background(partial(self._accept, socket.create_server(str(path), family=socket.AF_UNIX)), "tap")
        return f"unix://{path}"

    def _accept(self, listener: socket.socket) -> None:
        while near := listener.accept()[0]:
            (far := socket.socket(socket.AF_UNIX)).connect(self._engine)
            for source, target in ((near, far), (far, near)):
                threading.Thread(
                    target=self._carry, args=(source, target, source is near), daemon=True
                ).start()

    def _carry(self, source: socket.socket, target: socket.socket, is_request: bool) -> None:
        with suppress(OSError):
            while chunk := source.recv(2**16):
                if is_request and self._mark in chunk:
                    self.asked_at.append(time.monotonic())
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)
