"""Choosing a class and ranking its clusters for a job. Pure."""

from collections.abc import Mapping, Sequence

from gpuyard._request import Need
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.gpus import KNOWN_GPUS, KNOWN_MODELS, gpu_name
from gpuyard_protocol.model.text import suggestion
from gpuyard_protocol.model.types import Cluster, ClusterMode, GpuClass, Order, Terms
from gpuyard_protocol.model.units import format_duration

MOST_PREFERRED = 8


def place(need: Need, listed: Mapping[GpuClass, Sequence[Cluster]]) -> Order:
    rankings = {gpu_class: rank(need, listed[gpu_class]) for gpu_class in need.classes}
    gpu_class = min(need.classes, key=lambda option: _standing(rankings[option]))
    name = gpu_name(gpu_class.gpu_id)
    if not listed[gpu_class] and name not in KNOWN_GPUS and (nearest := suggestion(name, KNOWN_MODELS)):
        raise InputError(f"No cluster has the GPU {name}.{nearest}")
    preferred = [cluster.index for cluster in rankings[gpu_class] if cluster.available][:MOST_PREFERRED]
    terms = Terms(0, need.time_limit)
    return Order(
        need.data_image, need.train_image, gpu_class, terms, tuple(preferred), need.providers, need.spec
    )


def rank(need: Need, clusters: Sequence[Cluster]) -> list[Cluster]:
    """The clusters that could run the job: those that are free now first, then the cheapest."""
    feasible = [
        cluster
        for cluster in clusters
        if cluster.mode is not ClusterMode.RETIRED
        and cluster.longest_task >= need.time_limit
        and (not need.providers or cluster.provider in need.providers)
    ]
    return sorted(feasible, key=_order)


def obstacle(need: Need, clusters: Sequence[Cluster]) -> str | None:
    """Why none of a class's clusters could run the job, if none could."""
    listed = [cluster for cluster in clusters if cluster.mode is not ClusterMode.RETIRED]
    allowed = [cluster for cluster in listed if not need.providers or cluster.provider in need.providers]
    if rank(need, clusters):
        return None
    if not allowed:
        return f"{'None of those providers' if listed else 'Nobody'} lists a cluster of that GPU and size."
    longest = max(cluster.longest_task for cluster in allowed)
    return f"No cluster takes a task longer than {format_duration(longest)}."


def _order(cluster: Cluster) -> tuple[bool, bool, int]:
    return not cluster.available, cluster.mode is not ClusterMode.OPEN, cluster.price


def _standing(ranking: list[Cluster]) -> tuple[int, ...]:
    return (0, *_order(ranking[0])) if ranking else (1,)
