"""The commands that only a fleet has."""

from typing import Annotated

import typer

from gpuyard_cli.support.options import Json, ProviderConfig
from gpuyard_cli.support.terminal import show, show_json


def pin(
    cluster: Annotated[int, typer.Argument(metavar="CLUSTER")],
    hosts: Annotated[
        list[str] | None, typer.Argument(metavar="HOST", help="None takes the pin away.")
    ] = None,
    config: ProviderConfig = None,
    as_json: Json = False,
) -> None:
    """Run a cluster's tasks only on these hosts of a fleet."""
    from gpuyard_provider.admin.fleet import require_hosts
    from gpuyard_provider.context import Provider

    names = list(dict.fromkeys(hosts or ()))
    with Provider(config) as provider:
        provider.clusters([cluster])
        require_hosts(provider, names)
        provider.journal.pin(cluster, names)
    if as_json:
        show_json({"cluster": cluster, "hosts": names})
    else:
        show(f"Cluster {cluster} runs on {', '.join(names) or 'any host'}.")


def accept(
    task: Annotated[int, typer.Argument(metavar="TASK")], config: ProviderConfig = None, as_json: Json = False
) -> None:
    """Say yes to a fleet's proposal to move a task."""
    from gpuyard_provider.admin import fleet as orders
    from gpuyard_provider.context import Provider

    with Provider(config) as provider:
        proposal = orders.accept(provider, task)
    if as_json:
        show_json({"task": task, "proposal": proposal})
    else:
        show(f"Accepted: task {task} is {proposal}.")


def meter() -> None:
    """Print your own load on this host, each second. A fleet runs this on each of its hosts."""
    from gpuyard_provider.fleet.node_agent import readings

    for reading in readings():
        print(reading.model_dump_json(), flush=True)
