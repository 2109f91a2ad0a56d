"""Choosing a container engine: the one that is running, else a private one."""

import os
from pathlib import Path

from gpuyard_devnet.private_engine import PrivateEngine, answers, find_program
from gpuyard_devnet.processes import Processes
from gpuyard_protocol.errors import Error


def start_engine(processes: Processes, folder: Path) -> str:
    """Return the docker host URL of the running engine, or of a private one started under `folder`."""
    if host := running_engine():
        return host
    if os.geteuid() != 0:
        raise Error(f"No Docker or Podman engine is running that this user may use.\nRun: {_remedy()}")
    return PrivateEngine(processes, folder).start()


def stop_engine(processes: Processes, folder: Path) -> None:
    """Remove every trace of the private engine under `folder`. Any other engine is left alone."""
    PrivateEngine(processes, folder).stop()


def running_engine() -> str | None:
    hosts = [os.environ.get("DOCKER_HOST", "")]
    hosts += [f"unix://{path}" for path in usual_sockets() if os.access(path, os.W_OK)]
    return next((host for host in hosts if host and answers(host)), None)


def usual_sockets() -> list[Path]:
    user = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    return [
        Path("/var/run/docker.sock"),
        user / "docker.sock",
        user / "podman/podman.sock",
        Path("/run/podman/podman.sock"),
    ]


def _remedy() -> str:
    if any(path.name == "docker.sock" and _is_forbidden(path) for path in usual_sockets()):
        return 'sudo usermod -aG docker "$USER"  # then log in again'
    if find_program("dockerd"):
        return "sudo systemctl start docker"
    if find_program("podman"):
        return "systemctl --user start podman.socket"
    return 'sudo apt-get install docker.io && sudo usermod -aG docker "$USER"  # then log in again'


def _is_forbidden(path: Path) -> bool:
    return os.access(path, os.F_OK) and not os.access(path, os.W_OK)
