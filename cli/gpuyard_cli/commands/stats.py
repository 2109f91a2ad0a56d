"""`gpuyard stats`: the stats service."""

from typing import Annotated

import typer

from gpuyard_cli.groups import group
from gpuyard_cli.options import Where, in_market
from gpuyard_cli.service_log import start_service_log


@in_market
def serve(
    where: Where,
    database: Annotated[
        str | None, typer.Option(metavar="PATH|URL", help="The database.  [default: in the state folder]")
    ] = None,
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", help="The port to listen on.")] = 8080,
    poll: Annotated[float, typer.Option(metavar="S", help="Seconds between looks at the chain.")] = 2,
) -> None:
    """Follow a market and serve its statistics."""
    from gpuyard_protocol.settings.config import state_folder
    from gpuyard_stats import service

    config = where.config()
    rpc, scheduler = config.need_rpc(), config.need_scheduler()
    start_service_log()
    database = database or str(state_folder() / f"stats-{scheduler}.sqlite")
    service.serve(rpc=rpc, scheduler=scheduler, database=database, host=host, port=port, poll_seconds=poll)


app = group("Which GPU and framework pairs succeed.", serve)
