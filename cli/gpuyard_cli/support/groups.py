"""Commands and groups of commands, as all of ours behave."""

from collections.abc import Callable
from copy import copy
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from gpuyard_protocol.errors import InputError


class Command(TyperCommand):
    """Refuses a flag that is given twice with two values, where the last would win in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single = [
            copy(param) for param in self.params if isinstance(param, TyperOption) and not param.multiple
        ]
        parser = self.make_parser(ctx)
        for option in single:
            option.multiple = True
            option.add_to_parser(parser, ctx)
        given = parser.parse_args(list(args))[0]
        for option in single:
            if len(set(given.get(option.name or "", ()))) > 1 and not ctx.resilient_parsing:
                if option.secondary_opts:
                    raise InputError(f"Give {option.opts[0]} or {option.secondary_opts[0]}, not both.")
                raise InputError(f"{option.opts[0]} is given twice, and takes one value. Keep one.")
        return super().parse_args(ctx, args)


def group(about: str, *commands: Callable[..., None], completes: bool = False) -> typer.Typer:
    # Plain help: the rich kind takes longer to import than all the rest.
    app = typer.Typer(
        help=about,
        add_completion=completes,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for command in commands:
        app.command(command.__name__.rstrip("_").replace("_", "-"), cls=Command)(command)
    return app
