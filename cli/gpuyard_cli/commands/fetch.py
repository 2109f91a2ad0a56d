from pathlib import Path
from typing import Annotated

import typer

from gpuyard_cli.support.options import JobOrSweep, Json, Where, in_market, job_number
from gpuyard_cli.support.terminal import show, show_json, tell
from gpuyard_protocol.errors import InputError


@in_market
def fetch(
    where: Where,
    job: JobOrSweep,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the result goes.")],
    checkpoint: Annotated[
        bool, typer.Option("--checkpoint", help="Fetch the job's newest /checkpoint instead.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Fetch a job's result or a sweep's, and check it against the chain."""
    from contextlib import closing

    from gpuyard import Job
    from gpuyard._sweep.sweep import Sweep
    from gpuyard_cli.support.connection import open_session
    from gpuyard_cli.views.fetch import EMPTY_OUTPUT, whereabouts
    from gpuyard_cli.views.sweep import claim_folder, show_sweep
    from gpuyard_protocol.wire.archive import EMPTY_DIGEST

    with open_session(where) as session:
        if (number := job_number(job)) is None:
            if checkpoint:
                raise InputError(
                    "--checkpoint takes a job's number. `gpuyard status SWEEP` shows each row's."
                )
            with closing(Sweep(session, job)) as sweep:
                failed = sweep.fetch(standings := sweep.standings(), claim_folder(sweep, folder, fresh=False))
                show_sweep(sweep, standings, folder, session.reader.currency, as_json)
            raise typer.Exit(1 if failed else 0)
        fetched = Job(session, number)._fetch(folder, checkpoint=checkpoint)
        attempts = session.reader.attempts(number)[-1].attempt
    digest = fetched.digest if fetched.is_on_chain else None
    words = whereabouts("checkpoint" if checkpoint else "result", fetched, folder, attempts)
    if fetched.digest == EMPTY_DIGEST:
        tell(EMPTY_OUTPUT)
    if as_json:
        facts = {"job": number, "folder": str(folder.absolute()), "result_digest": digest}
        show_json(facts | {"attempt": fetched.task.attempt})
    else:
        show(f"{words}: {digest}" if digest and not fetched.others else f"{words}.")
