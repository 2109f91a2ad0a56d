"""A dockerd and a containerd of our own, which share no state with the machine's and change no network."""

import hashlib
import json
import os
import shutil
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import docker
import psutil
import tomli_w
from docker.errors import DockerException

from gpuyard_devnet.process_tree import end_trees
from gpuyard_devnet.processes import Processes
from gpuyard_protocol.errors import Error

_DEEPEST_STACK = 8


def _search_path() -> str:
    return os.pathsep.join([*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin", "/sbin"])


def find_program(name: str) -> str | None:
    return shutil.which(name, path=_search_path())


def answers(docker_host: str) -> bool:
    try:
        with closing(docker.APIClient(docker_host, timeout=5)) as api:
            return bool(api.ping())
    except (DockerException, OSError):
        return False


class PrivateEngine:
    """Every path follows from the folder, so `stop` needs no record of how far `start` got."""

    def __init__(self, processes: Processes, folder: Path) -> None:
        self._processes = processes
        self._data = folder.resolve() / "engine"
        # A socket's path holds 108 bytes, so the sockets cannot live under the folder.
        self._run = Path("/run") / f"gpuyard-{hashlib.sha256(bytes(self._data)).hexdigest()[:12]}"
        self._containerd_socket = self._run / "containerd.sock"
        self._containerd_config = self._data / "containerd.toml"
        self._host = f"unix://{self._run}/docker.sock"

    def start(self) -> str:
        dockerd, containerd = find_program("dockerd"), find_program("containerd")
        if not dockerd or not containerd:
            raise Error("No container engine is installed.\nRun: apt-get install docker.io")
        if self._processes.is_running("dockerd") and answers(self._host):
            return self._host
        self.stop()  # An earlier run may have crashed here.
        if self._data.exists():
            raise Error(
                f"{self._data} is in the way of the container engine. Move it, or use another folder."
            )
        env = {**os.environ, "PATH": _search_path()}
        self._data.mkdir(mode=0o711, parents=True)
        self._containerd_config.write_text(tomli_w.dumps(self._containerd_settings()))
        self._run.mkdir(mode=0o711)
        self._processes.start("containerd", [containerd, "--config", self._containerd_config], env=env)
        config = self._data / "daemon.json"
        config.write_text(json.dumps(self._dockerd_settings(dockerd)))
        self._processes.wait_until("containerd", self._containerd_socket.exists)
        self.start_dockerd()
        return self._host

    def start_dockerd(self) -> None:
        """Also after it has been stopped or killed, with all that it held."""
        (self._run / "docker.pid").unlink(missing_ok=True)
        command: list[str | Path] = ["dockerd", "--config-file", self._data / "daemon.json"]
        self._processes.start("dockerd", command, env={**os.environ, "PATH": _search_path()})
        self._processes.wait_until("dockerd", lambda: answers(self._host))

    def stop(self) -> None:
        if not self._is_ours():
            return
        self._remove_containers()
        self._processes.stop("dockerd")
        # Shims are left only after a crash. They and their containers are built to survive one.
        end_trees(self._shims(), grace=0)
        self._processes.stop("containerd")
        self._remove_container_remains()
        self._unmount()
        for folder in (self._run, self._data):
            if folder.exists():
                shutil.rmtree(folder)

    def _is_ours(self) -> bool:
        """False for a folder of the user's that merely has our name."""
        if self._run.exists() or self._containerd_config.exists():
            return True
        return self._data.is_dir() and not any(self._data.iterdir())

    def _containerd_settings(self) -> dict[str, object]:
        # Left to itself, dockerd would join the machine's containerd, or start one that writes to /opt.
        return {
            "version": 2,
            "root": str(self._data / "containerd"),
            "state": str(self._run / "containerd"),
            "disabled_plugins": ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"],
            "grpc": {"address": str(self._containerd_socket)},
        }

    def _dockerd_settings(self, dockerd: str) -> dict[str, object]:
        settings: dict[str, object] = {
            "hosts": [self._host],
            "containerd": str(self._containerd_socket),
            "data-root": str(self._data / "docker"),
            "exec-root": str(self._run / "docker"),
            "pidfile": str(self._run / "docker.pid"),
            "bridge": "none",
            "iptables": False,
            "ip6tables": False,
            "ip-forward": False,
            "ip-masq": False,
        }
        version = subprocess.run([dockerd, "--version"], capture_output=True, text=True).stdout
        if version.startswith("Docker version 20."):
            # It would write this key to /etc/docker. Later versions have no key and refuse the setting.
            settings["deprecated-key-path"] = str(self._data / "key.json")
        return settings

    def _remove_containers(self) -> None:
        """dockerd would give each container ten seconds to stop. What fails here is swept up later."""
        with suppress(DockerException, OSError), closing(docker.APIClient(self._host, timeout=20)) as api:
            for container in api.containers(all=True):
                with suppress(DockerException):
                    api.remove_container(container["Id"], force=True)

    def _shims(self) -> list[psutil.Process]:
        shims = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_shim = process.name().startswith("containerd-shim")
                if is_shim and str(self._containerd_socket) in process.cmdline():
                    shims.append(process)
        return shims

    def _remove_container_remains(self) -> None:
        """A killed shim leaves its socket and its container's cgroups, both outside our folders."""
        for bundle in self._run.glob("containerd/io.containerd.runtime.v2.task/moby/*"):
            with suppress(OSError):
                Path((bundle / "address").read_text().removeprefix("unix://")).unlink()
            for pattern in (f"docker/{bundle.name}", f"*/docker/{bundle.name}"):
                for cgroup in Path("/sys/fs/cgroup").glob(pattern):
                    with suppress(OSError):
                        cgroup.rmdir()

    def _unmount(self) -> None:
        for _ in range(_DEEPEST_STACK):  # A dockerd that was killed may have mounted one over another.
            for mount in self._mounts():
                subprocess.run(["umount", "--lazy", mount], capture_output=True)
        # Deleting through a mount could delete files that are not ours.
        if left := self._mounts():
            raise Error(f"{left[0]} is still mounted. Unmount it as root, then try again.")

    def _mounts(self) -> list[Path]:
        """Deepest first."""
        mounts = (Path(partition.mountpoint) for partition in psutil.disk_partitions(all=True))
        ours = (m for m in mounts if m.is_relative_to(self._data) or m.is_relative_to(self._run))
        return sorted(ours, reverse=True)
