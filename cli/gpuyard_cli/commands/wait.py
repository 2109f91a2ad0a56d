"""`gpuyard wait`: waiting for a job to end."""

from typing import Annotated

import typer

from gpuyard_cli.support.options import JobId, Json, MarketFlags, in_market
from gpuyard_cli.support.terminal import tell


@in_market
def wait(
    market_flags: MarketFlags,
    job: JobId,
    timeout: Annotated[str | None, typer.Option(metavar="T", help="Give up after this long.")] = None,
    as_json: Json = False,
) -> None:
    """Wait for a job to end. Exits 0 only if it finished."""
    from gpuyard_cli.support.connection import open_market
    from gpuyard_cli.views.job import headline, show_outcome

    with open_market(market_flags) as market:
        for outcome in market.job(job).watch(timeout):
            tell(headline(outcome))
        show_outcome(outcome, market.currency, as_json)
    raise typer.Exit(0 if outcome.status == "finished" else 1)
