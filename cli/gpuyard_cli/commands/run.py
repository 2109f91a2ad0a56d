from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from gpuyard_cli.options import Json, Where, Yes, in_market
from gpuyard_cli.terminal import confirm, show, tell
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.gpus import format_gpu, gpu_name
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.model.units import Currency, format_duration

if TYPE_CHECKING:
    from gpuyard import Job, JobRequest, Outcome


_COMMAND = "gpuyard.command"


class TakesCommand(TyperCommand):
    """Only what follows `--` is the job's command, so that none of its flags can be taken for ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[cut + 1 :]
        ctx.allow_extra_args = True
        if extra := super().parse_args(ctx, args[:cut]):
            raise InputError(f"{quote(extra[0])} is not an option. Put `--` before the job's command.")
        return []

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@in_market
def run(
    where: Where,
    context: typer.Context,
    gpu: Annotated[
        str,
        typer.Option(metavar="NAME[:N]", help='Such as H100:8, "RTX 4090", H100,A100, 24GB.., any or cpu.'),
    ],
    image: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="The train image.  [default: the framework's preset]")
    ] = None,
    data_image: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="Runs first, and fills /data.")
    ] = None,
    data_command: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A shell command for the data image.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", metavar="K=V", help="A variable. It is public.")
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="What `gpuyard jobs` calls it.")] = None,
    framework: Annotated[str | None, typer.Option(metavar="NAME", help="Such as pytorch.")] = None,
    task_type: Annotated[str | None, typer.Option(metavar="NAME", help="Such as text-generation.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model that it trains.")] = None,
    provider: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="Allow only this provider. May be repeated.")
    ] = None,
    max_price: Annotated[
        str | None, typer.Option(metavar="P", help="Per hour, in whole coins.  [default: from the offers]")
    ] = None,
    time_limit: Annotated[str, typer.Option(metavar="T", help="The longest that it may run.")] = "6h",
    max_wait: Annotated[str, typer.Option(metavar="T", help="The longest that it may queue.")] = "24h",
    retries: Annotated[int, typer.Option(metavar="N", help="More attempts, if a provider fails it.")] = 3,
    heartbeat: Annotated[
        str | None, typer.Option(metavar="T", help="How often its provider must answer.  [default: 30m]")
    ] = None,
    resumable: Annotated[bool, typer.Option("--resumable", help="It goes on from checkpoints.")] = False,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the result goes.  [default: job-N]")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Submit, and do not wait.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Run a job, follow its log and fetch its result."""
    from gpuyard import Job
    from gpuyard._submitting import prepare_orders, submit_orders
    from gpuyard_cli.connection import open_session
    from gpuyard_cli.outcomes import show_outcome

    request: JobRequest = {
        "image": image,
        "gpu": gpu,
        "command": context.meta[_COMMAND] or None,
        "data_image": data_image,
        "data_command": data_command,
        "env": dict(map(_variable, env or [])),
        "name": name,
        "framework": framework,
        "task_type": task_type,
        "model": model,
        "providers": provider,
        "max_price": max_price,
        "time_limit": time_limit,
        "max_wait": max_wait,
        "retries": retries,
        "heartbeat": heartbeat,
        "resumable": resumable,
    }
    if output:
        _check_output(output, detach)
    with open_session(where) as session:
        [prepared] = prepare_orders(session, [request])
        terms, currency = prepared.order.terms, session.reader.currency
        if image is None or gpu.strip().lower().partition(":")[0] != gpu_name(
            prepared.order.gpu_class.gpu_id
        ):
            tell(f"It will run {prepared.order.train_image} on {format_gpu(prepared.order.gpu_class)}.")
        warning = prepared.obstacle and f"{prepared.obstacle} The job will wait."
        if terms.escrow:
            if warning:
                tell(warning)
            rate = f"{currency.format_price(terms.max_price)} for {format_duration(terms.time_limit)}"
            confirm(f"This job costs at most {currency.format(terms.escrow, 6)} ({rate}), plus gas.", yes)
        job = Job(session, submit_orders(session, [prepared])[0])
        if warning and not terms.escrow:
            tell(warning)
        outcome = job.status() if detach else _see_through(job, output, currency, as_json)
        if prepared.order.spec and outcome.provider and not session.reader.profile(outcome.provider):
            tell("That provider may know only the core ABI, and then ignores the job's command and env.")
        if outcome.reason and (unspent := terms.escrow - outcome.cost) > 0:
            tell(f"{currency.format(unspent, 6)} is back in your balance. See `gpuyard wallet`.")
    show_outcome(outcome, currency, as_json)
    raise typer.Exit(0 if detach or outcome.status == "finished" else 1)


def _see_through(job: "Job", output: Path | None, currency: Currency, as_json: bool) -> "Outcome":
    from gpuyard import Error
    from gpuyard_cli.following import follow
    from gpuyard_cli.outcomes import show_outcome
    from gpuyard_protocol.wire.archive import EMPTY_DIGEST

    try:
        outcome = follow(job, tell if as_json else show)
    except KeyboardInterrupt:
        tell(
            f"\nJob {job.id} goes on. `gpuyard wait {job.id}` waits, and `gpuyard cancel {job.id}` stops it."
        )
        raise
    if outcome.result_digest and (output or outcome.result_digest != EMPTY_DIGEST):
        try:
            tell(f"The result is in {job.fetch(output or f'job-{job.id}')}, and has the digest on chain.")
        except Error as error:
            show_outcome(outcome, currency, as_json)
            raise Error(f"{error}\n`gpuyard fetch {job.id} DIR` tries again.") from None
    return outcome


def _variable(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not equals:
        raise InputError(f"--env {quote(given)} has no value. Write it like --env LR=0.001.")
    return name, value


def _check_output(output: Path, detach: bool) -> None:
    from gpuyard_protocol.settings.files import check_writable

    if detach:
        raise InputError("--detach fetches nothing, so it takes no --output. Use `gpuyard fetch` later.")
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Give --output a folder.")
    check_writable(output / "result")
    if any(output.iterdir()):
        tell(f"{output} is not empty, and the result will replace no file in it.")
