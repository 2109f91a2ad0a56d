"""Feeds jobs and faults to the stage, lets it settle, and audits it."""

import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from chaos.audit import audit, gather_evidence
from chaos.clients import Feed
from chaos.faults import PHASES, Faults
from chaos.stage import Stage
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
        settled_at = time.monotonic()
        evidence = gather_evidence(stage, folder / "results")
        violations = list(audit(stage, faults, feed, evidence))
        audited_at = time.monotonic()
        endings = Counter(
            f"{one.ending.reason.label} {one.ending.cause or ''}".strip()
            for one in stage.yard.events(TaskEnded)
        )
    figures = {
        "seconds": round(time.monotonic() - began),
        "seconds of those for the audit": round(audited_at - settled_at),
        "jobs": feed.submitted,
        "jobs submitted through": feed.routes,
        "commands killed and run again": feed.kills,
        "log lines judged": sum(len(one.log) for one in evidence),
        "checkpoints fetched": Counter(one.reason for one in evidence if isinstance(one.checkpoint, dict)),
        "stopped before they had started": sum(not one.has_run for one in evidence),
        "tasks": endings,
        "containers started": stage.starts.total(),
        "faults": dict(sorted(faults.counts.items())),
        "daemons killed with a task in phase": faults.killed_in,
        "seconds until reorged work had stopped": faults.phantoms,
        "spoilt requests": sum((one.counts for one in stage.flakiness), Counter()),
    }
    return figures, violations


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
