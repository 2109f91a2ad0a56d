from typing import Annotated

import typer

from gpuyard_cli.options import Json, ProviderConfig, Yes
from gpuyard_cli.terminal import confirm, tell


def register(
    config: ProviderConfig = None,
    gpu: Annotated[
        str | None, typer.Option(metavar="NAME[:N]", help="Each cluster's shape.  [default: one GPU]")
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many clusters.  [default: all that fit]")
    ] = None,
    price: Annotated[str, typer.Option(metavar="P", help="Per cluster and hour, in whole coins.")] = "0",
    longest_task: Annotated[str, typer.Option(metavar="T", help="The longest task to take.")] = "7d",
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Take this key over from a machine that is gone.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """List this machine's GPUs as clusters, and make good any stake that was lost."""
    from gpuyard_cli.clusters import show_clusters
    from gpuyard_protocol.model.units import parse_duration
    from gpuyard_provider import registering
    from gpuyard_provider.provider import Provider

    with Provider(config) as provider:
        currency = provider.reader.currency
        per_second, longest = currency.parse_price(price), parse_duration(longest_task)
        classes = registering.unlisted_clusters(provider, gpu, count)
        if stake := registering.stake_to_lock(provider, len(classes)):
            penalty = currency.format(provider.reader.rules.penalty)
            confirm(f"This locks {currency.format(stake)} as stake. A lost task burns {penalty} of it.", yes)
        provider.publish_profile(take_over=take_over)
        listed = registering.register(provider, classes, per_second, longest)
    show_clusters(listed, currency, as_json)
    tell("They open when `gpuyard provider run` runs." if listed else "Every GPU is listed already.")
