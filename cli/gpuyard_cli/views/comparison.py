"""How `run --replicas` and `compare` show whether replicas agree."""

from pathlib import Path

from gpuyard import Job
from gpuyard_cli.support.terminal import Money, show_json, show_table, tell
from gpuyard_cli.views.job import outcome_json
from gpuyard_protocol.model.units import Currency


def compare_and_show(job: Job, folder: Path, currency: Currency, as_json: bool) -> bool:
    """Returns whether all agree."""
    tell("Waiting for all replicas, and fetching from each.")
    found = job.compare(folder)
    groups = {"agrees": found.agreeing, "differs": found.differing, "missing": found.missing}
    judged = sorted(
        ((outcome, word) for word, group in groups.items() for outcome in group), key=lambda pair: pair[0].job
    )
    if as_json:
        replicas = [outcome_json(outcome) | {"verdict": word} for outcome, word in judged]
        show_json({"result_digest": found.result_digest, "replicas": replicas})
    else:
        rows = [
            (
                outcome.job,
                outcome.provider,
                outcome.reason,
                Money(outcome.cost, currency),
                (outcome.result_digest or "-")[:16],
                word,
            )
            for outcome, word in judged
        ]
        show_table(("job", "provider", "ended", "cost", "digest", "verdict"), rows)
    if found.result_digest:
        tell(f"{len(found.agreeing)} of {len(judged)} replicas agree, and their result is in {folder}.")
    else:
        tell("No result came from over half of the replicas. `gpuyard fetch JOB DIR` gets each one's own.")
    for outcome in found.differing if found.agreeing else ():
        tell(f"The result of job {outcome.job}, from provider {outcome.provider}, differs.")
    return len(found.agreeing) == len(judged)
