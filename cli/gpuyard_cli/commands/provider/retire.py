"""`gpuyard provider retire`: taking clusters off the market."""

from gpuyard_cli.support.options import Clusters, Json, ProviderConfig, Yes
from gpuyard_cli.support.terminal import confirm, tell
from gpuyard_protocol.errors import Error


def retire(
    config: ProviderConfig = None, cluster: Clusters = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Take clusters off the market for good, and get their stake back."""
    from gpuyard_cli.views.offers import show_clusters
    from gpuyard_provider.admin import register
    from gpuyard_provider.admin.session import open_provider

    with open_provider(config) as provider:
        clusters, currency = provider.clusters(cluster or ()), provider.reader.currency
        if clusters:
            stake = currency.format(sum(listed.stake for listed in clusters))
            payout = provider.reader.payout(provider.address)
            confirm(
                f"Clusters to retire: {len(clusters)}. Their {stake} goes to the balance of {payout}.", yes
            )
        else:
            tell("This provider has no listed cluster.")
        busy = register.retire(provider, clusters)
        show_clusters(provider.reader.clusters(listed.index for listed in clusters), currency, as_json)
    if busy:
        raise Error("The busy clusters take no further task. Run this again when they are idle.")
