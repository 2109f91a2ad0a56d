"""Feeds jobs and faults to the stage, lets it settle, and audits it."""

import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from chaos.audit import audit
from chaos.faults import PHASES, Faults
from chaos.stage import CLUSTERS, Stage
from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.events import TaskEnded

_LONGEST_TRYING = _SETTLING_SECONDS = 420


def run_chaos(folder, jobs, seed):
    """Returns what happened, and each promise that was broken."""
    began = time.monotonic()
    with ExitStack() as stack:
        stage = Stage(stack, folder, seed)
        faults, feed = Faults(stage, seed), Feed(stage, jobs, seed)
        with ThreadPoolExecutor(1) as pool:
            feeding = pool.submit(feed.run)
            try:
                while not feeding.done():
                    for fault in faults.round():
                        time.sleep(1.5)
                        if not feeding.done():
                            fault()
                    met = faults.phantoms and set(PHASES) <= set(faults.killed_in)
                    feed.is_enough = met or time.monotonic() - began > _LONGEST_TRYING
                    print(f"{feed.submitted} jobs submitted", file=sys.stderr)
            finally:
                feed.jobs, feed.is_enough = 0, True
            feeding.result()
        for proxy_hook in stage.flakiness:
            proxy_hook.calm = True
        _settle(stage, feed)
        violations = list(audit(stage, faults, feed.submitted, folder / "results"))
        endings = Counter(
            f"{one.ending.reason.label} {one.ending.cause or ''}".strip()
            for one in stage.yard.events(TaskEnded)
        )
    figures = {
        "seconds": round(time.monotonic() - began),
        "jobs": feed.submitted,
        "tasks": endings,
        "containers started": stage.starts.total(),
        "faults": dict(sorted(faults.counts.items())),
        "daemons killed with a task in phase": faults.killed_in,
        "seconds until reorged work had stopped": faults.phantoms,
        "spoilt requests": sum((one.counts for one in stage.flakiness), Counter()),
    }
    return figures, violations


class Feed:
    """Keeps the clusters about full, with a queue now and then, until each fault has had its effect."""

    def __init__(self, stage, jobs, seed):
        self.jobs, self.is_enough = jobs, False
        self.submitted, self.sent = 0, []
        self._stage, self._random = stage, random.Random(seed)

    def run(self):
        while self.submitted < self.jobs or not self.is_enough:
            time.sleep(0.5)
            if sum(cluster.available for cluster in self._stage.chain.reader.all_clusters()) > 2:
                self._submit(self._random.choice([1, 2, 3, 4, 3 * CLUSTERS]))
            self.push()

    def push(self):
        """Whether all recent submits are mined. One that a reorg undid is sent again."""
        with suppress(Error):
            return None not in [client.poll(pending) for client, pending in self.sent[-6:]]

    def _submit(self, count):
        stage, orders = self._stage, []
        for mark in range(self.submitted, self.submitted + min(count, max(self.jobs - self.submitted, 1))):
            seconds = self._random.choice([0, 0, 0.5, 1, 2] * 6 + [12])
            data = self._random.choice([None, "sleep 0.3"])
            orders.append(stage.order(f"echo {mark} >> /output/mark; sleep {seconds}", data))
        client = self._random.choice(stage.clients)
        self.sent.append((client, client.send(stage.chain.calls.submit(orders))))
        self.submitted += len(orders)


def _settle(stage, feed):
    deadline, reader = time.monotonic() + _SETTLING_SECONDS, stage.chain.reader
    while time.monotonic() < deadline:
        time.sleep(2)
        calm = feed.push() and all(cluster.available for cluster in reader.all_clusters())
        if (
            calm
            and not stage.containers()
            and all(task.ended for task in reader.tasks(range(reader.task_count())))
        ):
            return
