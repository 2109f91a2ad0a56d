"""From requests to tasks on chain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuyard._placement import obstacle, place
from gpuyard._request import JobRequest, check_request
from gpuyard._session import Session
from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.events import TaskSubmitted
from gpuyard_protocol.model.types import Order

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
    classes = {gpu_class for need in needs for gpu_class in need.classes}
    listed = {gpu_class: session.reader.class_clusters(gpu_class) for gpu_class in classes}
    prepared = []
    for need in needs:
        order = place(need, listed)
        clusters = listed[order.gpu_class]
        prepared.append(Prepared(need.name, order, obstacle(need, clusters, currency)))
        if order.preferred_clusters:  # It will have that cluster before the next order is matched.
            taken = order.preferred_clusters[0]
            listed[order.gpu_class] = [
                replace(one, task=0) if one.index == taken else one for one in clusters
            ]
    return prepared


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
