from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuyard_cli.support.options import Detach, DryRun, Json, Where, Yes, in_market, job_number
from gpuyard_cli.support.terminal import tell
from gpuyard_protocol.errors import Error, InputError


@in_market
def sweep(
    where: Where,
    job_file: Annotated[Path, typer.Argument(metavar="JOB.yaml", help="What every job has in common.")],
    params: Annotated[
        Path, typer.Argument(metavar="PARAMS.csv", help="A row for each job. Columns become env.")
    ],
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="[default: the job's name, or else the CSV file's]")
    ] = None,
    max_parallel: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The most jobs on the market at once.  [default: all]"),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the results go.  [default: sweep-NAME]")
    ] = None,
    decimal: Annotated[
        Literal["comma", "point"] | None,
        typer.Option(metavar="MARK", help="comma reads 0,5 as 0.5, and point passes it on as typed."),
    ] = None,
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Also run a row that looks like units or totals.")
    ] = False,
    detach: Detach = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Run one job for each row of a CSV file. Run it again to continue it."""
    from contextlib import closing

    from filelock import Timeout

    from gpuyard._request.job_file import open_job_file
    from gpuyard._submit.inputs import Supplies
    from gpuyard._sweep.params import read_rows
    from gpuyard._sweep.submit import Launch
    from gpuyard._sweep.sweep import Sweep
    from gpuyard_cli.support.connection import open_session
    from gpuyard_cli.views import sweep as sweeps
    from gpuyard_cli.views.quote import agree, show_quote

    file, rows = open_job_file(job_file), read_rows(params, decimal, all_rows=all_rows)
    name = name or file.request.get("name") or params.stem
    if job_number(name) is not None:
        raise InputError(f"A sweep's name cannot be a number, as {name} is. Give it another with --name.")
    with (
        open_session(where) as session,
        closing(Sweep(session, name, create=True)) as found,
        closing(Supplies(session)) as supplies,
    ):
        try:
            session.leaving.enter_context(found.record.lock.acquire(blocking=False))
        except Timeout:
            raise Error(f"Another process runs the sweep {name}. `gpuyard status {name}` shows it.") from None
        if not dry_run:
            found.make_sure()
        with file.naming_lines():
            launch = Launch(session, found, supplies, file.request, rows, params)
        currency, done = session.reader.currency, len(rows) - len(launch.pending)
        if launch.continues:
            tell(
                f"The sweep {name} has submitted {done} of these {len(rows)} rows, and goes on with the code "
                "and images that it began with. --name starts another."
            )
        if dry_run and launch.sample:
            return show_quote(launch.sample, len(launch.pending), currency, as_json, supplies)
        if dry_run:
            return sweeps.show_sweep(found, found.standings(), None, currency, as_json)
        folder = None if detach else sweeps.claim_folder(found, output, fresh=not launch.continues)
        if launch.sample:
            agree(launch.sample, len(launch.pending), currency, yes)
        launch.begin()
        standings = sweeps.drive(session, found, launch, max_parallel, folder)
        fetched = folder is None or not found.fetch(standings, folder)
        sweeps.show_sweep(found, standings, folder, currency, as_json)
    raise typer.Exit(0 if detach or (fetched and all(one.status == "finished" for one in standings)) else 1)
