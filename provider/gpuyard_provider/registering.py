"""Listing the machine's GPUs on the market."""

from collections import Counter

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.events import RegisterCluster
from gpuyard_protocol.model.gpus import format_gpu, gpu_name, parse_gpu
from gpuyard_protocol.model.types import Cluster, ClusterMode, GpuClass
from gpuyard_provider.machine import describe_machine
from gpuyard_provider.provider import Provider

_BATCH = 20


def unlisted_clusters(provider: Provider, gpu: str | None, count: int | None) -> list[GpuClass]:
    """The clusters to list. By default there is one for each GPU that no cluster has yet."""
    present = Counter(device.gpu_id for device in describe_machine(provider.config.machine).devices)
    unlisted = present.copy()
    for cluster in provider.reader.provider_clusters(provider.address):
        if (
            cluster.mode is not ClusterMode.RETIRED
            and cluster.gpu_class.size <= unlisted[cluster.gpu_class.gpu_id]
        ):
            unlisted[cluster.gpu_class.gpu_id] -= cluster.gpu_class.size
    shapes = [GpuClass(model, 1) for model in present] if gpu is None else parse_gpu(gpu)
    possible = [shape for shape in shapes for _ in range(unlisted[shape.gpu_id] // shape.size)]
    if len(possible) < (count or (0 if gpu is None else 1)):
        has = ", ".join(f"{unlisted[model]} {gpu_name(model)}" for model in present)
        raise InputError(
            f"No room for {count or 1} more of {format_gpu(shapes[0])}. Not yet listed here: {has}."
        )
    return possible[:count]


def register(provider: Provider, classes: list[GpuClass], price: int, longest_task: int) -> list[Cluster]:
    """Lists them paused. The daemon opens them, so none gets a task while nobody is there to run it."""
    provider.runtime().check()
    provider.publish_profile()
    calls = [provider.calls.list_cluster(shape, price, longest_task, open_now=False) for shape in classes]
    listed = []
    for start in range(0, len(calls), _BATCH):
        receipt = provider.sender.transact(provider.calls.batch(calls[start : start + _BATCH]))
        listed += [event.cluster for event in receipt.events if isinstance(event, RegisterCluster)]
    return provider.reader.clusters(listed)
