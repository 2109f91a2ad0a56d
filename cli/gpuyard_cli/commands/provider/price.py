from typing import Annotated

import typer

from gpuyard_cli.options import Clusters, Json, ProviderConfig, Yes
from gpuyard_protocol.model.units import parse_duration


def price(
    per_hour: Annotated[
        str | None, typer.Argument(metavar="P", help="Per cluster and hour, in whole coins.")
    ] = None,
    config: ProviderConfig = None,
    cluster: Clusters = None,
    longest_task: Annotated[str | None, typer.Option(metavar="T", help="The longest task to take.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show or change what the clusters ask. A task in hand keeps its price."""
    from gpuyard_cli.clusters import show_clusters
    from gpuyard_provider.provider import Provider

    longest = longest_task and parse_duration(longest_task)
    with Provider(config) as provider:
        currency, changes = provider.reader.currency, []
        for one in provider.clusters(cluster or ()):
            offer = (
                one.price if per_hour is None else currency.parse_price(per_hour),
                longest or one.longest_task,
            )
            if offer != (one.price, one.longest_task):
                changes.append(provider.calls.set_offer(one.index, *offer))
        provider.transact_all(changes)
        show_clusters(provider.clusters(cluster or ()), currency, as_json)
