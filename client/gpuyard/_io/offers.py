"""What is for rent."""

from dataclasses import dataclass

from gpuyard_protocol.chain.contract.reader import Reader
from gpuyard_protocol.model.gpus import gpu_name, parse_gpu
from gpuyard_protocol.model.types import Cluster, ClusterMode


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


def listed_clusters(reader: Reader, gpu: str | None) -> list[Cluster]:
    """A name with no count means every size."""
    if gpu is not None and ":" in gpu:
        clusters = [cluster for gpu_class in parse_gpu(gpu) for cluster in reader.class_clusters(gpu_class)]
    else:
        models = gpu is not None and {gpu_class.gpu_id for gpu_class in parse_gpu(gpu)}
        clusters = [
            cluster for cluster in reader.all_clusters() if not models or cluster.gpu_class.gpu_id in models
        ]
    listed = (cluster for cluster in clusters if cluster.mode is not ClusterMode.RETIRED)
    return sorted(
        listed,
        key=lambda cluster: (gpu_name(cluster.gpu_class.gpu_id), cluster.gpu_class.size, cluster.price),
    )
