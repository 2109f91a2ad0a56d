"""A listed cluster as users see it."""

from dataclasses import dataclass

from gpuyard_protocol.model.gpus import gpu_name
from gpuyard_protocol.model.types import Cluster


@dataclass(frozen=True, kw_only=True)
class Offer:
    """A listed cluster. The price is in the smallest unit of the market's money, and times in seconds."""

    cluster: int
    provider: str
    gpu: str
    size: int
    price_per_second: int
    longest_task: int
    mode: str
    available: bool
    busy: bool


def offer_of(cluster: Cluster) -> Offer:
    return Offer(
        cluster=cluster.index,
        provider=cluster.provider,
        gpu=gpu_name(cluster.gpu_class.gpu_id),
        size=cluster.gpu_class.size,
        price_per_second=cluster.price,
        longest_task=cluster.longest_task,
        mode=cluster.mode.label,
        available=cluster.available,
        busy=cluster.task is not None,
    )
