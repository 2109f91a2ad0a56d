from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gpuyard_cli.support.job_flags import JobFlags
from gpuyard_cli.support.options import Detach, DryRun, Json, Where, Yes, in_market, with_flags
from gpuyard_cli.support.terminal import tell
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.text import quote

_COMMAND = "gpuyard.command"


class TakesCommand(TyperCommand):
    """Only what follows `--` is the job's command, so that none of its flags can be taken for ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[cut + 1 :]
        ctx.allow_extra_args = True
        if (extra := super().parse_args(ctx, args[:cut])) and not ctx.resilient_parsing:
            raise InputError(f"{quote(extra[0])} is not an option. Put `--` before the job's command.")
        return []

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@in_market
@with_flags(JobFlags)
def run(
    flags: JobFlags,
    where: Where,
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
    import shutil
    import sys
    from contextlib import closing, nullcontext

    from gpuyard import Job
    from gpuyard._request.job_file import open_job_file
    from gpuyard._submit.inputs import Supplies
    from gpuyard._submit.quote import needs_of, prepare
    from gpuyard._submit.submit import submit
    from gpuyard_cli.support.connection import open_session
    from gpuyard_cli.views.quote import agree, show_quote
    from gpuyard_cli.views.run import announce, check_output, leave, see_through

    if job_file and not (job_file.suffix or job_file.exists()):
        raise InputError(f"There is no job file {quote(job_file)}. Put `--` before the job's command.")
    file = open_job_file(job_file) if job_file else None
    request = flags.over(file.request if file else {})
    if words := context.meta[_COMMAND]:
        if flags.command:
            raise InputError("Give the command with --command or after `--`, not both.")
        request["command"] = words
    if output and detach:
        raise InputError("--detach fetches nothing, so it takes no --output. Use `gpuyard fetch` later.")
    if output and not dry_run:
        check_output(output)
    with open_session(where) as session:
        if sys.stdout.isatty() and not detach:
            session.screen = shutil.get_terminal_size()
        with closing(Supplies(session)) as supplies:
            overruled = [*flags.given(), *(["command"] if words else [])]
            with file.naming_lines(but=overruled) if file else nullcontext():
                [prepared] = prepare(session, needs_of(session, [request], supplies), supplies)
            if dry_run:
                return show_quote(prepared, 1, session.reader.currency, as_json, supplies)
            announce(prepared, request)
            agree(prepared, 1, session.reader.currency, yes)
            [number] = submit(
                session, [prepared], supplies, lambda jobs: tell(f"Job {jobs[0]} is submitted.")
            )
            job = Job(session, number)
        if detach:
            return leave(session, job, prepared, as_json)
        raise typer.Exit(0 if see_through(session, job, prepared, output, as_json) else 1)
