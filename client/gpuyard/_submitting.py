"""From requests to tasks on chain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuyard._advice import Advice
from gpuyard._gpu_choice import GpuChoice
from gpuyard._ordering import dearer_but_idle, obstacle, order_for
from gpuyard._placement import Verdict, rank
from gpuyard._request import JobRequest, Need, check_request
from gpuyard._session import Session
from gpuyard_protocol.errors import Error, InputError
from gpuyard_protocol.model.events import TaskSubmitted
from gpuyard_protocol.model.gpus import gpu_name, parse_gpu
from gpuyard_protocol.model.images import parse_image
from gpuyard_protocol.model.types import Cluster, ClusterMode, GpuClass, Order

# Nodes take transactions of 128 KB and 16.7 million gas at most, and a new image costs up to 160,000.
_BATCH_ORDERS = 20
_BATCH_BYTES = 64 * 1024


@dataclass(frozen=True)
class Prepared:
    name: str | None
    order: Order
    obstacle: str | None


def prepare_orders(session: Session, requests: Iterable[JobRequest]) -> list[Prepared]:
    rules, currency = session.reader.rules, session.reader.currency
    needs = [check_request(request, rules, currency) for request in requests]
    listed = _listed_for(session, needs)
    advice = session.advice({gpu_name(gpu_class.gpu_id) for gpu_class, found in listed.items() if found})
    presets = _presets(session) if not all(need.train_image for need in needs) else {}
    prepared = []
    for need in needs:
        classes = [
            one
            for one in need.gpu.among(listed)
            if need.train_image or (one.gpu_id, need.framework) in presets
        ]
        if not (need.train_image or classes):
            raise InputError(
                f"The stats service has no preset for {need.framework} on such a GPU. Name an image."
            )
        need = replace(need, gpu=GpuChoice(tuple(classes)))
        ranking = rank(
            need, [cluster for gpu_class in classes for cluster in listed[gpu_class]], advice, currency
        )
        order = order_for(need, ranking)
        if not need.train_image:
            parse_image(image := presets[order.gpu_class.gpu_id, need.framework])
            order = replace(order, train_image=image)
        prepared.append(
            Prepared(
                need.name,
                order,
                obstacle(need, ranking, currency) or dearer_but_idle(need, ranking, currency),
            )
        )
        advice = _take(order, ranking, listed, advice)
    return prepared


def _listed_for(session: Session, needs: Sequence[Need]) -> dict[GpuClass, list[Cluster]]:
    named = {gpu_class for need in needs for gpu_class in need.gpu.named}
    if not any(need.gpu.floors for need in needs):
        return {gpu_class: session.reader.class_clusters(gpu_class) for gpu_class in named}
    listed: dict[GpuClass, list[Cluster]] = {gpu_class: [] for gpu_class in named}
    for cluster in session.reader.all_clusters():
        if cluster.mode is not ClusterMode.RETIRED:
            listed.setdefault(cluster.gpu_class, []).append(cluster)
    return {gpu_class: listed[gpu_class] for need in needs for gpu_class in need.gpu.among(listed)}


def _presets(session: Session) -> dict[tuple[int, str | None], str]:
    if session.stats is None:
        raise InputError(
            "A job with no image needs a stats service's preset. Name an image, or set GPUYARD_STATS."
        )
    return {(parse_gpu(one.gpu)[0].gpu_id, one.framework): one.image for one in session.stats.presets()}


def _take(
    order: Order, ranking: Sequence[Verdict], listed: dict[GpuClass, list[Cluster]], advice: Advice
) -> Advice:
    """The order will have its cluster, or its place in the queue, before the next one is matched."""
    idle = [one.cluster.index for one in ranking if one.verdict == "chosen" and one.cluster.task is None]
    if not idle:
        return advice.with_one_more_waiting(gpu_name(order.gpu_class.gpu_id))
    taken = (order.preferred_clusters or idle)[0]
    listed[order.gpu_class] = [
        replace(one, task=0) if one.index == taken else one for one in listed[order.gpu_class]
    ]
    return advice


def submit_orders(session: Session, orders: Sequence[Prepared]) -> list[int]:
    history, jobs = session.history, list[int]()
    for batch in _batches(orders):
        call = session.calls.submit([prepared.order for prepared in batch])
        try:
            receipt = session.funds.pay_for(call, sum(prepared.order.terms.escrow for prepared in batch))
        except Error as error:
            if jobs:
                error.args = (
                    f"{error}\nThe first {len(jobs)} jobs were submitted: `gpuyard jobs` lists them.",
                )
            raise
        submitted = [event.task for event in receipt.events if isinstance(event, TaskSubmitted)]
        for job, prepared in zip(submitted, batch, strict=True):
            history.add(job, prepared.name)
        jobs += submitted
    return jobs


def _batches(orders: Sequence[Prepared]) -> Iterator[list[Prepared]]:
    batch: list[Prepared] = []
    for prepared in orders:
        size = sum(len(member.order.spec) for member in (*batch, prepared))
        if batch and (len(batch) == _BATCH_ORDERS or size > _BATCH_BYTES):
            yield batch
            batch = []
        batch.append(prepared)
    if batch:
        yield batch
