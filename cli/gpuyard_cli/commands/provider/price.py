from typing import Annotated, Literal

import typer

from gpuyard_cli.support.options import Clusters, Json, ProviderConfig, Yes
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.units import parse_duration


def price(
    per_hour: Annotated[str | None, typer.Argument(metavar="P", help="For an hour, in whole coins.")] = None,
    config: ProviderConfig = None,
    cluster: Clusters = None,
    per: Annotated[
        Literal["gpu", "cluster"] | None,
        typer.Option(
            help="What P is for. Needed if a cluster has several GPUs, unless --cluster names one size."
        ),
    ] = None,
    longest_task: Annotated[str | None, typer.Option(metavar="T", help="The longest task to take.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show or change what the clusters ask. A task in hand keeps its price."""
    from gpuyard_cli.views.clusters import show_clusters
    from gpuyard_provider.context import Provider

    longest = longest_task and parse_duration(longest_task)
    with Provider(config) as provider:
        currency, changes = provider.reader.currency, []
        clusters = provider.clusters(cluster or ())
        sizes = {one.gpu_class.size for one in clusters}
        if per_hour is not None and per is None and len(sizes if cluster else sizes | {1}) > 1:
            raise InputError(
                f"A cluster here has {max(sizes)} GPUs. Add `--per gpu` or `--per cluster` to say what the "
                "price is for."
            )
        for one in clusters:
            count = one.gpu_class.size if per == "gpu" else 1
            offer = (
                one.price if per_hour is None else currency.parse_price(per_hour) * count,
                longest or one.longest_task,
            )
            if offer != (one.price, one.longest_task):
                changes.append(provider.calls.set_offer(one.index, *offer))
        provider.transact_all(changes)
        show_clusters(provider.clusters(cluster or ()), currency, as_json)
