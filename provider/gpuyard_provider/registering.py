"""Listing the machine's GPUs on the market, and taking them off it."""

from collections import Counter
from collections.abc import Sequence

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.events import RegisterCluster
from gpuyard_protocol.model.gpus import format_gpu, gpu_name, parse_gpu
from gpuyard_protocol.model.types import Cluster, ClusterMode, GpuClass
from gpuyard_provider.machine import describe_machine
from gpuyard_provider.provider import Provider


def unlisted_clusters(provider: Provider, gpu: str | None, count: int | None) -> list[GpuClass]:
    """The clusters to list. By default there is one for each GPU that no cluster has yet."""
    present = Counter(device.gpu_id for device in describe_machine(provider.config.machine).devices)
    unlisted = present.copy()
    for cluster in provider.clusters():
        if cluster.gpu_class.size <= unlisted[cluster.gpu_class.gpu_id]:
            unlisted[cluster.gpu_class.gpu_id] -= cluster.gpu_class.size
    shapes = [GpuClass(model, 1) for model in present] if gpu is None else parse_gpu(gpu)
    possible = [shape for shape in shapes for _ in range(unlisted[shape.gpu_id] // shape.size)]
    if len(possible) < (count or (0 if gpu is None else 1)):
        has = ", ".join(f"{unlisted[model]} {gpu_name(model)}" for model in present)
        raise InputError(
            f"No room for {count or 1} more of {format_gpu(shapes[0])}. Not yet listed here: {has}."
        )
    return possible[:count]


def stake_to_lock(provider: Provider, new_clusters: int) -> int:
    """The stakes of new clusters, and what penalties have taken from the others."""
    stake = provider.reader.rules.stake
    return stake * new_clusters + sum(stake - cluster.stake for cluster in provider.clusters())


def register(provider: Provider, classes: list[GpuClass], price: int, longest_task: int) -> list[Cluster]:
    """Lists them paused. The daemon opens them, so none gets a task while nobody is there to run it."""
    provider.runtime().check()
    provider.publish_profile()
    provider.funds.top_up(stake_to_lock(provider, len(classes)))
    calls = [provider.calls.list_cluster(shape, price, longest_task, open_now=False) for shape in classes]
    events = provider.transact_all(calls)
    return provider.reader.clusters(event.cluster for event in events if isinstance(event, RegisterCluster))


def cordon(provider: Provider, clusters: Sequence[Cluster], *, drain: bool = False) -> None:
    """Pauses them at once, whether or not a daemon runs."""
    for cluster in clusters:
        provider.journal.cordon(cluster.index, drain=drain)
    opened = [cluster for cluster in clusters if cluster.mode is ClusterMode.OPEN]
    provider.transact_all([provider.calls.set_mode(one.index, ClusterMode.PAUSED) for one in opened])


def retire(provider: Provider, clusters: Sequence[Cluster]) -> list[Cluster]:
    """Retires the idle ones. The busy ones take no further task, and are returned."""
    cordon(provider, clusters)
    paused = provider.reader.clusters(cluster.index for cluster in clusters)
    idle = [cluster for cluster in paused if cluster.task is None]
    provider.transact_all([provider.calls.set_mode(one.index, ClusterMode.RETIRED) for one in idle])
    return [cluster for cluster in paused if cluster.task is not None]
