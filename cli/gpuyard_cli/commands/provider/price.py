"""`gpuyard provider price`: what the clusters ask."""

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
    from gpuyard_cli.views.offers import show_clusters
    from gpuyard_provider.admin.register import set_offers
    from gpuyard_provider.admin.session import open_provider

    longest = longest_task and parse_duration(longest_task)
    with open_provider(config) as provider:
        currency = provider.reader.currency
        clusters = provider.clusters(cluster or ())
        sizes = {listed.gpu_class.size for listed in clusters}
        if per_hour is not None and per is None and len(sizes if cluster else sizes | {1}) > 1:
            raise InputError(
                f"A cluster here has {max(sizes)} GPUs. Add `--per gpu` or `--per cluster` to say what the "
                "price is for."
            )
        offers = []
        for listed in clusters:
            count = listed.gpu_class.size if per == "gpu" else 1
            per_second = listed.price if per_hour is None else currency.parse_price(per_hour) * count
            offers.append((listed, per_second, longest or listed.longest_task))
        set_offers(provider, offers)
        show_clusters(provider.clusters(cluster or ()), currency, as_json)
