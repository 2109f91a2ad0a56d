"""What is for rent."""

from gpuyard_protocol.chain.contract.reader import Reader
from gpuyard_protocol.model.gpus import gpu_name, parse_gpu
from gpuyard_protocol.model.types import Cluster, ClusterMode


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
