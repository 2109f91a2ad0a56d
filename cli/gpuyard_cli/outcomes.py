"""How `run`, `status` and `wait` show where a job stands."""

from dataclasses import asdict

from gpuyard import Outcome
from gpuyard_cli.terminal import show_fields, show_json


def show_outcome(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        show_json(outcome_json(outcome))
        return
    fields = {name.replace("_", " "): value for name, value in asdict(outcome).items()}
    if outcome.attempts == 1:
        del fields["task"], fields["attempts"]
    if outcome.status == "finished":
        del fields["reason"], fields["exit code"]
    show_fields(fields)


def outcome_json(outcome: Outcome) -> dict[str, object]:
    return asdict(outcome) | {"cost": str(outcome.cost)}


def headline(outcome: Outcome) -> str:
    match outcome.status:
        case "queued":
            news = "queued, waiting for a cluster"
        case "assigned":
            news = f"assigned to cluster {outcome.cluster} of {outcome.provider}"
        case "error":
            cause = f"exit code {outcome.exit_code}" if outcome.cause == "exit_code" else outcome.cause
            news = f"error ({outcome.reason}{f': {cause}' if cause and cause != outcome.reason else ''})"
        case _:
            news = outcome.status
    return f"Job {outcome.job}: {news}"
