from gpuyard_cli.support.options import Clusters, Json, ProviderConfig, Yes
from gpuyard_cli.support.terminal import confirm, tell
from gpuyard_protocol.errors import Error


def retire(
    config: ProviderConfig = None, cluster: Clusters = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Take clusters off the market for good, and get their stake back."""
    from gpuyard_cli.views.clusters import show_clusters
    from gpuyard_provider.admin import register as registering
    from gpuyard_provider.context import Provider

    with Provider(config) as provider:
        clusters, currency = provider.clusters(cluster or ()), provider.reader.currency
        if clusters:
            stake = currency.format(sum(one.stake for one in clusters))
            payout = provider.reader.payout(provider.address)
            confirm(
                f"Clusters to retire: {len(clusters)}. Their {stake} goes to the balance of {payout}.", yes
            )
        else:
            tell("This provider has no listed cluster.")
        busy = registering.retire(provider, clusters)
        show_clusters(provider.reader.clusters(one.index for one in clusters), currency, as_json)
    if busy:
        raise Error("The busy clusters take no further task. Run this again when they are idle.")
