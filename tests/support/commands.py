"""Running the `gpuyard` command."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

COMMAND = [sys.executable, "-m", "gpuyard_cli"]


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_command(*arguments, env=None, prefix=(), **options):
    done = subprocess.run(
        [*prefix, *COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return CommandResult(done.returncode, done.stdout, done.stderr)


def start_command(*arguments, env, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # Tests that run in a shell's background would pass on that Ctrl-C is ignored.
    return subprocess.Popen(
        ["env", "--default-signal=INT", *COMMAND, *map(str, arguments)],
        env=os.environ | env,
        text=True,
        **pipes | options,
    )


def path_with_our_programs():
    """For a shell that must find this environment's `gpuyard` and `python`."""
    return f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def settings(rpc, scheduler, key):
    return {"GPUYARD_RPC": rpc, "GPUYARD_SCHEDULER": scheduler, "GPUYARD_PRIVATE_KEY": key}
