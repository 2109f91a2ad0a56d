"""`gpuyard offers`: what is for rent."""

from typing import Annotated

import typer

from gpuyard_cli.support.options import Json, MarketFlags, in_market
from gpuyard_cli.support.terminal import tell


@in_market
def offers(
    market_flags: MarketFlags,
    gpu: Annotated[str | None, typer.Option(metavar="NAME[:N]", help="Only this GPU.")] = None,
    as_json: Json = False,
) -> None:
    """List the clusters for rent, and their prices."""
    from gpuyard_cli.support.connection import open_market
    from gpuyard_cli.views.offers import show_offers

    with open_market(market_flags) as market:
        show_offers(listed := market.offers(gpu), market.currency, as_json)
    if not listed:
        tell("No such cluster is listed." if gpu else "No cluster is listed in this market.")
