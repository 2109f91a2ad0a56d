"""What `run` does around the submit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuyard import Error, InputError, Job, JobRequest, Outcome
from gpuyard._session import Session
from gpuyard._submit.quote import Prepared
from gpuyard._track.destinations import names_in, new_folder
from gpuyard_cli.support.terminal import show, show_json, tell
from gpuyard_cli.views.comparison import compare_and_show
from gpuyard_cli.views.fetch import collect
from gpuyard_cli.views.follow import follow
from gpuyard_cli.views.job import headline, outcome_json, show_outcome
from gpuyard_protocol.local.files import check_writable
from gpuyard_protocol.model.gpus import format_gpu, gpu_name


def check_output(output: Path) -> None:
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Give --output a folder.")
    check_writable(output / "result")
    if names_in(output):
        raise InputError(
            f"{output} is not empty, and the result could clash with its files. Give --output a new folder."
        )


def announce(prepared: Prepared, request: JobRequest) -> None:
    """Says what we chose where the user left it open."""
    order, asked = prepared.orders[0], request["gpu"].strip().lower().partition(":")[0]
    if order.train_image != request.get("image") or asked != gpu_name(order.gpu_class.gpu_id):
        tell(f"It will run {order.train_image} on {format_gpu(order.gpu_class)}.")


def leave(session: Session, job: Job, prepared: Prepared, as_json: bool) -> None:
    with _detaching(job):
        if session.courier.owed():
            tell("Staying until it has its files.")
        session.courier.finish(queued_too=True)
    if len(prepared.orders) == 1:
        outcome = job.status()
        _warn_of_plain_provider(session, prepared, outcome)
        return show_outcome(outcome, session.reader.currency, as_json)
    outcomes = [replica.status() for replica in job.replicas()]
    if as_json:
        show_json({"replicas": [outcome_json(one) for one in outcomes]})
    else:
        show("\n".join(map(headline, outcomes)))
    return tell(f"`gpuyard compare {job.id} DIR` waits for all replicas, and compares their results.")


def see_through(session: Session, job: Job, prepared: Prepared, output: Path | None, as_json: bool) -> bool:
    """Returns whether all went well."""
    currency = session.reader.currency
    with _detaching(job):
        outcome = follow(job, tell if as_json else show)
        if len(prepared.orders) > 1:
            return compare_and_show(job, output or new_folder(Path(f"job-{job.id}")), currency, as_json)
    try:
        collect(session, job, outcome, output)
    except Error:
        show_outcome(outcome, currency, as_json)
        raise
    _warn_of_plain_provider(session, prepared, outcome)
    if (unspent := prepared.escrow - outcome.cost) > 0:
        tell(f"{currency.format(unspent, 6)} is back in your balance. See `gpuyard wallet`.")
    show_outcome(outcome, currency, as_json)
    return outcome.status == "finished"


@contextmanager
def _detaching(job: Job) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        tell(
            f"\nJob {job.id} goes on. `gpuyard wait {job.id}` waits, and `gpuyard cancel {job.id}` stops it."
        )
        if others := [str(one.id) for one in job.replicas()[1:]]:
            tell(f"So do its other replicas: {', '.join(others)}.")
        raise


def _warn_of_plain_provider(session: Session, prepared: Prepared, outcome: Outcome) -> None:
    if (
        prepared.need.spec.changes_what_runs
        and outcome.provider
        and not session.reader.profile(outcome.provider)
    ):
        tell("That provider may know only the core ABI, and then ignores the job's command and env.")
