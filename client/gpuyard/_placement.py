"""Choosing a class, a highest price and the preferred clusters for a job. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuyard._request import Need
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.gpus import KNOWN_GPUS, KNOWN_MODELS, gpu_name
from gpuyard_protocol.model.text import suggestion
from gpuyard_protocol.model.types import Cluster, ClusterMode, GpuClass, Order
from gpuyard_protocol.model.units import Currency, format_duration

MOST_PREFERRED = 8
# With no highest price given, the preferred clusters set it. One absurd offer must not be among them.
DEAREST_TO_CHEAPEST = 3


def place(need: Need, listed: Mapping[GpuClass, Sequence[Cluster]]) -> Order:
    rankings = {gpu_class: rank(need, listed[gpu_class]) for gpu_class in need.classes}
    gpu_class = min(need.classes, key=lambda option: _standing(rankings[option]))
    name = gpu_name(gpu_class.gpu_id)
    if not listed[gpu_class] and name not in KNOWN_GPUS and (nearest := suggestion(name, KNOWN_MODELS)):
        raise InputError(f"No cluster has the GPU {name}.{nearest}")
    best = rankings[gpu_class][:MOST_PREFERRED]
    price = max((cluster.price for cluster in best), default=0) if need.max_price is None else need.max_price
    preferred = tuple(cluster.index for cluster in best if cluster.available)
    terms = replace(need.terms, max_price=price)
    return Order(need.data_image, need.train_image, gpu_class, terms, preferred, need.providers, need.spec)


def rank(need: Need, clusters: Sequence[Cluster]) -> list[Cluster]:
    """The clusters that could run the job: those that are free now first, then the cheapest."""
    fitting = _long_enough(need, _allowed(need, clusters))
    ceiling = need.max_price
    if ceiling is None and fitting:
        opened = [cluster for cluster in fitting if cluster.mode is ClusterMode.OPEN]
        ceiling = DEAREST_TO_CHEAPEST * min(cluster.price for cluster in opened or fitting)
    return sorted((cluster for cluster in fitting if cluster.price <= (ceiling or 0)), key=_order)


def obstacle(need: Need, clusters: Sequence[Cluster], currency: Currency) -> str | None:
    """Why none of a class's clusters could run the job, if none could."""
    if rank(need, clusters):
        return None
    if not (allowed := _allowed(need, clusters)):
        who = "None of those providers" if need.providers else "Nobody"
        free = " With no highest price, it takes only a free one." if need.max_price is None else ""
        return f"{who} lists a cluster of that GPU and size.{free}"
    if not (fitting := _long_enough(need, allowed)):
        longest = max(cluster.longest_task for cluster in allowed)
        return f"No cluster takes a task longer than {format_duration(longest)}."
    return f"The cheapest cluster asks {currency.format_price(min(cluster.price for cluster in fitting))}."


def _allowed(need: Need, clusters: Sequence[Cluster]) -> list[Cluster]:
    listed = [cluster for cluster in clusters if cluster.mode is not ClusterMode.RETIRED]
    return [cluster for cluster in listed if not need.providers or cluster.provider in need.providers]


def _long_enough(need: Need, clusters: Sequence[Cluster]) -> list[Cluster]:
    return [cluster for cluster in clusters if cluster.longest_task >= need.terms.time_limit]


def _order(cluster: Cluster) -> tuple[bool, bool, int]:
    return not cluster.available, cluster.mode is not ClusterMode.OPEN, cluster.price


def _standing(ranking: list[Cluster]) -> tuple[int, ...]:
    return (0, *_order(ranking[0])) if ranking else (1,)
