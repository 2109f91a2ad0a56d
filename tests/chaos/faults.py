"""The faults. Each is far shorter than the market's windows."""

import json
import os
import random
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial

from docker.errors import DockerException

PHASES = ("pull", "data", "train", "pack", "ended")
DEEPEST_REORG = 5


def open_runs(daemon):
    [path] = daemon.config.parent.glob("state/*/journal.sqlite")
    with closing(sqlite3.connect(path, timeout=30)) as journal:
        return [json.loads(run) for (run,) in journal.execute("SELECT run FROM runs WHERE closed_at IS NULL")]


def phases_of(daemon):
    return {"ended" if run["ending"] else run["phase"] for run in open_runs(daemon)}


class Faults:
    def __init__(self, stage, seed):
        self.counts, self.killed_in = Counter(), Counter()
        self.phantoms = []  # The seconds that each took to stop, or None if it never did.
        self._stage, self._random = stage, random.Random(seed)

    def round(self):
        """One of each, in a new order."""
        faults = [partial(self.kill_daemon, phase) for phase in PHASES]
        faults += [self.restart_engine, self.take_stats_away, self.reorg, self.reorg, self.reorg_running_job]
        faults += [partial(self.spoil_rpc, kind) for kind in ("stale", "stale", "dropped", "rate-limited")]
        self._random.shuffle(faults)
        return faults

    def kill_daemon(self, phase):
        daemons, deadline = self._random.sample(self._stage.daemons, 3), time.monotonic() + 5
        while time.monotonic() < deadline:
            for daemon in daemons:
                if daemon.is_running and phase in phases_of(daemon):
                    with suppress(ProcessLookupError):
                        os.kill(daemon.pid, signal.SIGKILL)
                    self.counts["daemon kills"] += 1
                    self.killed_in.update(phases_of(daemon))
                    return
            time.sleep(0.005)

    def restart_engine(self):
        stage, crash = self._stage, self.counts["engine restarts"] % 2
        if crash:
            os.kill(stage.processes.pid("dockerd"), signal.SIGKILL)
        stage.processes.stop("dockerd")
        time.sleep(self._random.uniform(0, 2))
        stage.engine.start_dockerd()
        self.counts["engine restarts"] += 1

    def take_stats_away(self):
        self._stage.stats_back_at = time.monotonic() + self._random.uniform(5, 15)
        self._stage.processes.stop("stats")
        self.counts["stats outages"] += 1

    def spoil_rpc(self, kind):
        self._random.choice(self._stage.flakiness).begin_spell(kind, self._random.uniform(2, 6))

    def reorg(self, depth=None, never_again=None):
        """Mines the undone transactions again, in another order. The daemons' are left out at times."""
        miner, depth = self._stage.miner, depth or self._random.randint(1, DEEPEST_REORG)
        self.counts[f"reorgs of {depth}"] += 1
        with miner.lock, miner.reorging:
            undone = [one for one in miner.reorg(depth) if one[0] != never_again]
            if self._random.random() < 0.5:
                clients = {client.address.lower() for client in self._stage.clients}
                undone = [one for one in undone if one[0] in clients]
            order = {sender: self._random.random() for sender, _ in undone}
            miner.offer(sorted(undone, key=lambda one: order[one[0]]))

    def reorg_running_job(self):
        """A job that would run for ever starts, and then was never submitted."""
        stage = self._stage
        client = stage.spare_clients.pop()
        self._wait(lambda: all(daemon.is_serving for daemon in stage.daemons), 10)
        with stage.miner.lock:
            client.send(stage.submission(f"sleep 9999 # {client.address}"))
            stage.miner.mine()
            began = self._wait(lambda: self._is_running(client.address), 8)
            for _ in range(DEEPEST_REORG - 1):
                stage.miner.mine()
            self.reorg(DEEPEST_REORG, never_again=client.address.lower())
        if began is not None:
            self.phantoms.append(self._wait(lambda: not self._is_running(client.address), 90))

    def _is_running(self, mark):
        with suppress(DockerException, OSError):
            return any(mark in one["Command"] for one in self._stage.yard.containers(status="running"))

    def _wait(self, holds, most):
        began = time.monotonic()
        while not holds():
            if time.monotonic() - began > most:
                return None
            time.sleep(0.2)
        return round(time.monotonic() - began, 1)
