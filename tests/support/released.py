"""The release that today's code must carry on from: what it stored, and its programs."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from gpuyard_devnet.market import start_stats
from gpuyard_devnet.providers import LocalProvider, wait_until_open
from gpuyard_protocol.chain.contract.calls import Calls
from gpuyard_protocol.chain.contract.reader import Reader
from support.commands import run_command, start_command
from support.yard import Daemon

COMMIT = "bdf50ba"
SAMPLES = Path(__file__).parents[1] / "data/released"
_PARTS = ("protocol", "client", "provider", "stats", "devnet", "cli")
_ADD_PROVIDER = """
import dataclasses, json, pathlib, sys
from gpuyard_devnet.processes import Processes
from gpuyard_devnet.providers import add_provider
from gpuyard_protocol.settings.config import Config

folder, name, market, engine, options = json.loads(sys.argv[1])
added = add_provider(Processes(pathlib.Path(folder)), name, Config(**market), engine, **options)
print(json.dumps(dataclasses.asdict(added)))
"""


def use_market(chain, scheduler):
    chain.scheduler, chain.reader, chain.calls = scheduler, Reader(chain.node, scheduler), Calls(scheduler)


class Release:
    """That commit's source, taken from git and run with this environment's Python."""

    def __init__(self, folder):
        archive = ["git", "archive", COMMIT, *_PARTS]
        source = subprocess.check_output(archive, cwd=Path(__file__).parents[2])
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        self._env = {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in _PARTS)}
        assert self._python("import gpuyard_cli; print(gpuyard_cli.__file__)").startswith(str(folder))

    def run(self, *arguments, env):
        answer = run_command(*arguments, env=env | self._env)
        assert answer.code == 0, answer
        return answer

    def start(self, *arguments, env):
        return start_command(*arguments, env=env | self._env)

    def start_stats(self, yard):
        with mock.patch.dict(os.environ, self._env):
            yard.config = start_stats(yard.processes, yard.config)

    def add_daemon(self, yard, **options):
        """It sets itself up too. Once it is stopped, `start` gives today's daemon on its files."""
        name, market = "provider-released", yard.config.model_dump(include={"rpc", "scheduler", "stats"})
        options["check_image"] = yard.engine.images["train"]
        given = json.dumps([str(yard.processes.folder), name, market, yard.engine.host, options])
        added = LocalProvider(**json.loads(self._python(_ADD_PROVIDER, given)))
        wait_until_open(yard.processes, name, yard.config, added.address)
        return Daemon(yard, name, added)

    def _python(self, *arguments):
        return subprocess.check_output(
            [sys.executable, "-c", *arguments], env=os.environ | self._env, text=True
        )
