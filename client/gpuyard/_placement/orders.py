"""From a ranking to the order that the contract takes. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from gpuyard._placement.ranking import Verdict
from gpuyard._request.request import Need
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.gpus import KNOWN_GPUS, KNOWN_MODELS, gpu_name
from gpuyard_protocol.model.spec import encode_spec
from gpuyard_protocol.model.text import suggestion
from gpuyard_protocol.model.types import GpuClass, Order
from gpuyard_protocol.model.units import Currency


def order_for(need: Need, ranking: Sequence[Verdict]) -> Order:
    gpu_class = ranking[0].cluster.gpu_class if ranking else _class_to_wait_for(need)
    chosen = [one.cluster for one in ranking if one.verdict == "chosen"]
    price = (
        max((cluster.price for cluster in chosen), default=0) if need.max_price is None else need.max_price
    )
    preferred = tuple(cluster.index for cluster in chosen if cluster.available)
    terms = replace(need.terms, max_price=price)
    return Order(
        need.data_image, need.train_image, gpu_class, terms, preferred, need.providers, encode_spec(need.spec)
    )


def _class_to_wait_for(need: Need) -> GpuClass:
    if not need.gpu.named:
        raise InputError("No listed cluster has such GPUs. `gpuyard offers` shows what there is.")
    for name in (gpu_name(gpu_class.gpu_id) for gpu_class in need.gpu.named):
        if name not in KNOWN_GPUS and (nearest := suggestion(name, KNOWN_MODELS)):
            raise InputError(f"No cluster has the GPU {name}.{nearest}")
    return need.gpu.named[0]


def obstacle(need: Need, ranking: Sequence[Verdict], currency: Currency) -> str | None:
    """Why no cluster could run the job, if none could."""
    if ranking and ranking[0].verdict != "rejected":
        return None
    allowed = [one for one in ranking if not need.providers or one.cluster.provider in need.providers]
    free = " With no highest price, it takes only a free one." if need.max_price is None else ""
    if not allowed:
        who = "None of those providers" if need.providers else "Nobody"
        return f"{who} lists a cluster of that GPU and size.{free}"
    if prices := [one.cluster.price for one in ranking if one.too_dear]:
        return f"The cheapest cluster asks {currency.format_price(min(prices))}."
    nearest = max(allowed, key=lambda one: one.cluster.longest_task)
    return f"No cluster fits. Cluster {nearest.cluster.index} is out, as {nearest.reason}.{free}"


def dearer_but_idle(need: Need, ranking: Sequence[Verdict], currency: Currency) -> str | None:
    """Says so if only the default highest price keeps the job from starting now."""
    if need.max_price is not None or any(
        one.cluster.available for one in ranking if one.verdict != "rejected"
    ):
        return None
    idle = [one.cluster.price for one in ranking if one.cluster.available and one.too_dear]
    return (
        f"No cheap cluster is free. With --max-price, one at {currency.format_price(min(idle))} is."
        if idle
        else None
    )
