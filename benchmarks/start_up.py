"""How soon commands answer, beside the import of web3.py."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from figures import Figure, client_of, local_market, timed
from gpuyard_devnet.market import Layout

_TURNS = 21


def figures() -> Iterator[Figure]:
    yield _beside_web3("`gpuyard --help`", ["--help"], {}, 1 / 4)
    with local_market(Layout()) as (devnet, processes), client_of(devnet) as market:
        job = market.submit(gpu="cpu", image=devnet.images["shell"], command="echo hello")
        assert job.wait().status == "finished"
        settings = {
            "GPUYARD_RPC": devnet.rpc,
            "GPUYARD_SCHEDULER": devnet.scheduler,
            "GPUYARD_STATS": devnet.stats,
            "GPUYARD_PRIVATE_KEY": devnet.accounts[0].key,
            "GPUYARD_HOME": str(processes.folder / "client"),
        }
        yield _beside_web3("`gpuyard status JOB`", ["status", str(job.id)], settings, 1 / 2)


def _beside_web3(name: str, arguments: Sequence[str], settings: Mapping[str, str], target: float) -> Figure:
    commands = (
        [str(Path(sys.executable).with_name("gpuyard")), *arguments],
        [sys.executable, "-c", "import web3"],
    )
    run = partial(subprocess.run, env={**os.environ, **settings}, check=True, capture_output=True)
    turns = [[timed(partial(run, command)) for command in commands] for _ in range(_TURNS)]
    ours, baseline = map(median, zip(*turns, strict=True))
    return Figure(name, ours, "importing web3", baseline, target)
