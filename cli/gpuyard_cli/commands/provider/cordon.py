"""Keeping new tasks off clusters, and taking running ones off too."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from gpuyard_cli.support.options import Clusters, Hosts, Json, ProviderConfig, Yes
from gpuyard_cli.support.terminal import confirm, show, show_json
from gpuyard_protocol.errors import InputError

if TYPE_CHECKING:
    from gpuyard_protocol.model.types import Cluster
    from gpuyard_provider.context import Provider


def cordon(
    config: ProviderConfig = None,
    cluster: Clusters = None,
    host: Hosts = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Take no new tasks. Running ones go on."""
    _set("cordoned", config, cluster, host, yes, as_json)


def drain(
    config: ProviderConfig = None,
    cluster: Clusters = None,
    host: Hosts = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Cordon, and move running tasks or hand them back. It asks first if that loses work and pay."""
    _set("draining", config, cluster, host, yes, as_json)


def uncordon(
    config: ProviderConfig = None,
    cluster: Clusters = None,
    host: Hosts = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Take tasks again."""
    _set("uncordoned", config, cluster, host, yes, as_json)


def _set(
    state: Literal["cordoned", "draining", "uncordoned"],
    config: Path | None,
    only: list[int] | None,
    hosts: list[str] | None,
    yes: bool,
    as_json: bool,
) -> None:
    from gpuyard_provider.admin import register as registering
    from gpuyard_provider.context import Provider

    if hosts and only:
        raise InputError("Name hosts or clusters, not both.")
    if hosts:
        return _set_hosts(state, config, hosts, yes, as_json)
    with Provider(config) as provider:
        clusters = provider.clusters(only or ())
        if state == "draining":
            _confirm_losses(provider, clusters, yes)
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
    return None


def _set_hosts(state: str, config: Path | None, hosts: list[str], yes: bool, as_json: bool) -> None:
    from gpuyard_provider.admin.fleet import require_hosts
    from gpuyard_provider.context import Provider
    from gpuyard_provider.model.fleet import hosts_of

    with Provider(config) as provider:
        require_hosts(provider, set(hosts) - provider.journal.host_cordons().keys())
        if state == "draining":
            runs = [run for run in provider.journal.open_runs() if run.holds_devices]
            there = {run.task for run in runs if set(hosts_of(run.devices)) & set(hosts)}
            _confirm_losses(provider, [one for one in provider.clusters() if one.task in there], yes)
        for host in hosts:
            if state == "uncordoned":
                provider.journal.uncordon_host(host)
            else:
                provider.journal.cordon_host(host, drain=state == "draining")
    if as_json:
        show_json({"state": state, "hosts": hosts})
    else:
        show(f"{state.capitalize()}: {', '.join(hosts)}.")


def _confirm_losses(provider: "Provider", clusters: "list[Cluster]", yes: bool) -> None:
    """A task that can resume is paid for its time, and one that is cancelled stops anyway."""
    from gpuyard_protocol.chain.rpc.clock import ChainClock
    from gpuyard_protocol.model.units import format_duration

    reader = provider.reader
    held = reader.tasks(one.task for one in clusters if one.task is not None)
    now, losses = ChainClock().now(reader.node.block()), []
    for task in (task for task in held if not (task.ended or task.terms.resumable or task.cancelled_at)):
        used = min(max(now - task.assigned_at, 0), task.terms.time_limit)
        losses.append(
            f"Task {task.index} cannot resume, so its {format_duration(used)} of work and your "
            f"{reader.currency.format(used * task.price, 3)} for it are lost."
        )
    if losses:
        confirm("\n".join([*losses, "`gpuyard provider cordon` would let running tasks finish."]), yes)
