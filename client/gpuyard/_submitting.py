"""From requests to tasks on chain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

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
    needs = [check_request(request) for request in requests]
    classes = {gpu_class for need in needs for gpu_class in need.classes}
    listed = {gpu_class: session.reader.class_clusters(gpu_class) for gpu_class in classes}
    prepared = []
    for need in needs:
        order = place(need, listed)
        prepared.append(Prepared(need.name, order, obstacle(need, listed[order.gpu_class])))
    return prepared


def submit_orders(session: Session, orders: Sequence[Prepared]) -> list[int]:
    history, jobs = session.history, list[int]()
    for batch in _batches(orders):
        try:
            receipt = session.sender.transact(session.calls.submit([prepared.order for prepared in batch]))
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
