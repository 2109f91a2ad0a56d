"""Keeping new tasks off clusters, and taking running ones off too."""

from pathlib import Path
from typing import Literal

from gpuyard_cli.options import Clusters, Json, ProviderConfig, Yes
from gpuyard_cli.terminal import show, show_json


def cordon(
    config: ProviderConfig = None, cluster: Clusters = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Take no new tasks. Running ones go on."""
    _set("cordoned", config, cluster, as_json)


def drain(
    config: ProviderConfig = None, cluster: Clusters = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Cordon, and hand running tasks back to the market. Only a resumable one pays for its time."""
    _set("draining", config, cluster, as_json)


def uncordon(
    config: ProviderConfig = None, cluster: Clusters = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Take tasks again."""
    _set("uncordoned", config, cluster, as_json)


def _set(
    state: Literal["cordoned", "draining", "uncordoned"],
    config: Path | None,
    only: list[int] | None,
    as_json: bool,
) -> None:
    from gpuyard_provider import registering
    from gpuyard_provider.provider import Provider

    with Provider(config) as provider:
        clusters = provider.clusters(only or ())
        if state == "uncordoned":
            for cluster in clusters:
                provider.journal.uncordon(cluster.index)
        else:
            registering.cordon(provider, clusters, drain=state == "draining")
    indexes = [cluster.index for cluster in clusters]
    if as_json:
        show_json({"state": state, "clusters": indexes})
    else:
        show(f"{state.capitalize()}: {', '.join(f'cluster {index}' for index in indexes) or 'no cluster'}.")
