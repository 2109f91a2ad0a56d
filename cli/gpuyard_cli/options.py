"""Arguments and flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, ParamSpec

import typer

if TYPE_CHECKING:
    from gpuyard_protocol.settings.config import Config

P = ParamSpec("P")

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Spend without asking.")]
JobId = Annotated[int, typer.Argument(metavar="JOB", help="The job's number.", show_default=False)]
Member = Annotated[str, typer.Argument(metavar="ADDRESS", help="The member's account.")]
Clusters = Annotated[
    list[int] | None, typer.Option("--cluster", metavar="N", help="Only this cluster. May be repeated.")
]
ProviderConfig = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The provider's config file.")
]


@dataclass(frozen=True)
class Where:
    """The flags that name a market."""

    rpc: Annotated[str | None, typer.Option(metavar="URL", help="The chain's node [GPUYARD_RPC].")]
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The market's contract [GPUYARD_SCHEDULER].")
    ]
    stats: Annotated[str | None, typer.Option(metavar="URL", help="A stats service [GPUYARD_STATS].")]

    def config(self) -> "Config":
        from gpuyard_protocol.settings.config import load_config

        return load_config(self.rpc, self.scheduler, self.stats)


def in_market(command: Callable[Concatenate[Where, P], None]) -> Callable[P, None]:
    """Gives a command the flags of `Where`, which reach it as its first argument."""
    flags = [
        inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=field.type)
        for field in fields(Where)
    ]

    @functools.wraps(command)
    def with_flags(*args: Any, **kwargs: Any) -> None:
        command(Where(*(kwargs.pop(flag.name) for flag in flags)), *args, **kwargs)

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *flags]
    with_flags.__dict__["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags
