"""The `gpuyard` command: its tree, and how any failure becomes a line or two and an exit code."""

import os
import sys
from typing import Annotated

import typer

from gpuyard_cli.commands import devnet, provider, stats, wallet
from gpuyard_cli.commands.cancel import cancel
from gpuyard_cli.commands.compare import compare
from gpuyard_cli.commands.demo import demo
from gpuyard_cli.commands.deploy import deploy
from gpuyard_cli.commands.explain import explain
from gpuyard_cli.commands.extend import extend
from gpuyard_cli.commands.fetch import fetch
from gpuyard_cli.commands.invite import invite
from gpuyard_cli.commands.jobs import jobs
from gpuyard_cli.commands.join import join
from gpuyard_cli.commands.logs import logs
from gpuyard_cli.commands.offers import offers
from gpuyard_cli.commands.revoke import revoke
from gpuyard_cli.commands.run import TakesCommand, run
from gpuyard_cli.commands.status import status
from gpuyard_cli.commands.sweep import sweep
from gpuyard_cli.commands.verify import verify
from gpuyard_cli.commands.wait import wait
from gpuyard_cli.support.groups import Command, group
from gpuyard_cli.support.terminal import show, tell
from gpuyard_protocol.errors import Error, InputError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class _RunCommand(TakesCommand, Command):
    pass


app = group("Rent GPUs by the second for container jobs.", demo, completes=True)
app.command(cls=_RunCommand)(run)
for command in (
    sweep,
    status,
    wait,
    logs,
    fetch,
    compare,
    cancel,
    extend,
    explain,
    jobs,
    offers,
    deploy,
    verify,
    join,
    invite,
    revoke,
):
    app.command(cls=Command)(command)
for name, module in (("wallet", wallet), ("provider", provider), ("stats", stats), ("devnet", devnet)):
    app.add_typer(module.app, name=name)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        show(f"gpuyard {version('gpuyard')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    try:
        return int(app(arguments, prog_name="gpuyard", standalone_mode=False) or 0)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        message = error.format_message()
        hint = (
            "" if "\n" in message or not context else f"\n`{context.command_path} --help` lists the options."
        )
        tell(message + hint)
        return BAD_INPUT
    except Error as error:
        tell(str(error))
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit.
        return FAILED
    except OSError as error:
        tell(f"Cannot use {error.filename}: {error.strerror}." if error.filename else f"{error}.")
        return FAILED
