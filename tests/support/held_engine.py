"""A dockerd whose socket outlives it, as under systemd's docker.socket."""

import json
import socket
import subprocess

from gpuyard_devnet.private_engine import PrivateEngine, answers, find_program
from gpuyard_devnet.processes import Processes
from support.waiting import eventually


class HeldEngine(PrivateEngine):
    def __init__(self, folder):
        super().__init__(Processes(folder), folder)
        self._socket = self._dockerd = None

    def start_dockerd(self):
        config = self._data / "daemon.json"
        if self._socket is None:
            config.write_text(json.dumps(json.loads(config.read_text()) | {"hosts": ["fd://"]}))
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.bind(self._host.removeprefix("unix://"))
            self._socket.listen(128)
        start = 'exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" --config-file "$1"'
        with self._processes.log_path("dockerd").open("ab") as log:
            command = ["sh", "-c", start, find_program("dockerd"), config]
            self._dockerd = subprocess.Popen(command, stdin=self._socket, stdout=log, stderr=log)
        eventually(lambda: answers(self._host) or self._dockerd.poll())
        assert self._dockerd.returncode is None

    def restart(self):
        self._stop_dockerd()
        self.start_dockerd()

    def stop(self):
        if self._socket:
            self._remove_containers()
            self._stop_dockerd()
            self._socket.close()
        super().stop()

    def _stop_dockerd(self):
        self._dockerd.terminate()
        self._dockerd.wait(90)
