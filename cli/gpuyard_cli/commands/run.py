"""`gpuyard run`: one job, from its quote to its result."""

from pathlib import Path
from typing import Annotated

import typer

from gpuyard_cli.support.job_flags import JobArguments, JobCommand
from gpuyard_cli.support.options import Detach, DryRun, Json, MarketFlags, Yes, in_market
from gpuyard_cli.support.terminal import size_of, tell
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.text import quote

COMMAND_CLASS = JobCommand


@in_market
def run(
    market_flags: MarketFlags,
    context: typer.Context,
    job_file: Annotated[Path | None, typer.Argument(metavar="JOB.yaml", help="Flags win over it.")] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the result goes.  [default: job-N]")
    ] = None,
    detach: Detach = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Run a job, follow its log and fetch its result."""
    import sys
    from contextlib import nullcontext

    from gpuyard import JobFile, apply_flags, check_destination
    from gpuyard_cli.support.connection import open_market
    from gpuyard_cli.views.attached_run import attach
    from gpuyard_cli.views.detached_run import detach_from
    from gpuyard_cli.views.quote import confirm_quote, show_quote, tell_choices

    if job_file and not (job_file.suffix or job_file.exists()):
        raise InputError(f"There is no job file {quote(job_file)}. Put `--` before the job's command.")
    arguments: JobArguments = context.obj
    file, flags = JobFile.read(job_file) if job_file else None, arguments.values()
    settings = apply_flags(file.settings if file else {}, flags)
    if output and detach:
        raise InputError("--detach fetches nothing, so it takes no --output. Use `gpuyard fetch` later.")
    if output and not dry_run:
        check_destination(output)
    with open_market(market_flags) as market:
        with file.naming_lines(but=flags) if file else nullcontext():
            quoted = market.quote(**settings)
        if dry_run:
            return show_quote(quoted, market.currency, as_json)
        tell_choices(quoted, settings)
        confirm_quote(quoted, market.currency, yes)
        size = size_of(sys.stdout) if sys.stdout.isatty() and not detach else None
        job = market.submit(quoted, on_paid=_tell_number, terminal_size=size)
        if detach:
            return detach_from(market, job, quoted, as_json)
        raise typer.Exit(0 if attach(job, quoted, output, market.currency, as_json) else 1)


def _tell_number(job: int) -> None:
    tell(f"Job {job} is submitted.")
