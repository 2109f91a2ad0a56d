"""`gpuyard demo`: a whole market and one job, in one command."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from gpuyard_cli.support.interrupts import ignore_interrupts, interrupt_once
from gpuyard_cli.support.options import Json
from gpuyard_cli.support.terminal import show, show_json, tell
from gpuyard_protocol.model.units import Currency


def demo(
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the model here.")] = None,
    as_json: Json = False,
) -> None:
    """Start a local market, train a model through it, and clean up."""
    from gpuyard_cli.views.demo import train_digits
    from gpuyard_devnet.market import Layout, bring_up, take_down

    interrupt_once()
    with tempfile.TemporaryDirectory(prefix="gpuyard-demo-") as name:
        folder = Path(name)
        try:
            devnet = bring_up(folder, Layout(price=Currency().parse_price("0.002"), use_gpus=True), tell)
            fields = train_digits(devnet, folder, output or folder / "model", tell if as_json else show)
        finally:
            ignore_interrupts()
            with suppress(OSError):  # The terminal may be gone.
                tell("Cleaning up")
            take_down(folder)
    if as_json:
        show_json(fields)
