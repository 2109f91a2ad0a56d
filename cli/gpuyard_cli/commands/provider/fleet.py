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
    from gpuyard_provider.admin import fleet
    from gpuyard_provider.admin.session import open_provider

    names = list(dict.fromkeys(hosts or ()))
    with open_provider(config) as provider:
        fleet.pin(provider, cluster, names)
    if as_json:
        show_json({"cluster": cluster, "hosts": names})
    else:
        show(f"Cluster {cluster} runs on {', '.join(names) or 'any host'}.")


def accept(
    task: Annotated[int, typer.Argument(metavar="TASK")], config: ProviderConfig = None, as_json: Json = False
) -> None:
    """Say yes to a fleet's proposal to move a task."""
    from gpuyard_provider.admin import fleet
    from gpuyard_provider.admin.session import open_provider

    with open_provider(config) as provider:
        proposal = fleet.accept(provider, task)
    if as_json:
        show_json({"task": task, "proposal": proposal})
    else:
        show(f"Accepted: task {task} is {proposal}.")


def meter() -> None:
    """Print your own load on this host, each second. A fleet runs this on each of its hosts."""
    from gpuyard_provider.admin.meter import meter_lines

    for line in meter_lines():
        print(line, flush=True)
