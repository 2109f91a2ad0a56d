"""How commands show clusters."""

from collections.abc import Sequence

from gpuyard_cli.support.terminal import show_json, show_table
from gpuyard_protocol.model.gpus import format_gpu, gpu_name
from gpuyard_protocol.model.types import Cluster
from gpuyard_protocol.model.units import Currency, format_duration


def show_clusters(clusters: Sequence[Cluster], currency: Currency, as_json: bool) -> None:
    if as_json:
        show_json([_json(cluster) for cluster in clusters])
    elif clusters:
        headings = ("cluster", "gpu", "price", "longest", "state", "provider")
        show_table(headings, [_row(cluster, currency) for cluster in clusters])


def _json(cluster: Cluster) -> dict[str, object]:
    return {
        "cluster": cluster.index,
        "provider": cluster.provider,
        "gpu": gpu_name(cluster.gpu_class.gpu_id),
        "size": cluster.gpu_class.size,
        "price_per_second": str(cluster.price),
        "longest_task": cluster.longest_task,
        "mode": cluster.mode.label,
        "available": cluster.available,
    }


def _row(cluster: Cluster, currency: Currency) -> tuple[object, ...]:
    return (
        cluster.index,
        format_gpu(cluster.gpu_class),
        currency.format_price(cluster.price),
        format_duration(cluster.longest_task),
        "busy" if cluster.task is not None else "idle" if cluster.available else cluster.mode.label,
        cluster.provider,
    )
