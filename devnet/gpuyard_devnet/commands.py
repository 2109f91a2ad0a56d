"""Starts a `gpuyard` command as one of the processes of a devnet."""

import os
import sys
from collections.abc import Sequence

from gpuyard_devnet.processes import Processes

COMMAND = (sys.executable, "-P", "-m", "gpuyard_cli")


def start_command(processes: Processes, name: str, arguments: Sequence[str]) -> int:
    """Starts a gpuyard command that sees none of the user's own settings, and returns its pid."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("GPUYARD_")}
    env |= {"GPUYARD_HOME": str(processes.folder), "no_proxy": "127.0.0.1"}
    return processes.start(name, [*COMMAND, *arguments], env=env)
