from typing import Annotated

import typer

from gpuyard_cli.support.options import JobId, Json, Where, in_market
from gpuyard_cli.support.terminal import tell


@in_market
def wait(
    where: Where,
    job: JobId,
    timeout: Annotated[str | None, typer.Option(metavar="T", help="Give up after this long.")] = None,
    as_json: Json = False,
) -> None:
    """Wait for a job to end. Exits 0 only if it finished."""
    from gpuyard import Job
    from gpuyard_cli.support.connection import open_session
    from gpuyard_cli.views.job import headline, show_outcome

    with open_session(where) as session:
        for outcome in Job(session, job).watch(timeout):
            tell(headline(outcome))
        show_outcome(outcome, session.reader.currency, as_json)
    raise typer.Exit(0 if outcome.status == "finished" else 1)
