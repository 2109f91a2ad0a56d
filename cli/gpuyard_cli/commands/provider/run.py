"""`gpuyard provider run`: the daemon."""

from typing import Annotated, Literal

import typer

from gpuyard_cli.support.options import ProviderConfig
from gpuyard_cli.support.service_log import start_service_log


def run(
    config: ProviderConfig = None,
    log_format: Annotated[
        Literal["text", "json"], typer.Option(help="`json` is one object a line.")
    ] = "text",
) -> None:
    """Run the daemon. Jobs outlive it."""
    from gpuyard_provider.admin.session import serve

    start_service_log(as_json=log_format == "json")
    serve(config)
