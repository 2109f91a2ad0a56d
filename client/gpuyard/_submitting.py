"""From prepared orders to tasks on chain."""

from collections.abc import Iterator, Sequence

from gpuyard._preparing import Prepared
from gpuyard._sealing import final_orders
from gpuyard._session import Session
from gpuyard._supplies import Supplies
from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.events import TaskSubmitted
from gpuyard_protocol.model.types import Order

# Nodes take transactions of 128 KB and 16.7 million gas at most, and a new image costs up to 160,000.
BATCH_ORDERS = 20
_BATCH_BYTES = 64 * 1024


def submit(session: Session, jobs: Sequence[Prepared], supplies: Supplies) -> list[int]:
    """Returns each one's job, or its first replica's. Uploads to a bucket come before money moves."""
    groups = [final_orders(session, one, supplies) for one in jobs]
    submitted: list[int] = []
    for batch in _batches(groups):
        orders = [order for group in batch for order in group]
        try:
            receipt = session.funds.pay_for(
                session.calls.submit(orders), sum(one.terms.escrow for one in orders)
            )
        except Error as error:
            if submitted:
                error.args = (
                    f"{error}\nThe first {len(submitted)} jobs were submitted: `gpuyard jobs` lists them.",
                )
            raise
        events = [event for event in receipt.events if isinstance(event, TaskSubmitted)]
        specs = {event.task: session.open_spec(order) for event, order in zip(events, orders, strict=True)}
        session.history.add({job: spec.name for job, spec in specs.items()})
        for event in events:
            session.note_spec(event.task, specs[event.task])
            session.courier.carry(event.task, specs[event.task], event.terms)
        submitted += [job for job, spec in specs.items() if not (spec.replica and spec.replica[0])]
    return submitted


def _batches(groups: Sequence[list[Order]]) -> Iterator[list[list[Order]]]:
    """Replicas stay together, so that their numbers follow each other."""
    batch: list[list[Order]] = []
    for group in groups:
        orders = [order for one in (*batch, group) for order in one]
        if batch and (len(orders) > BATCH_ORDERS or sum(len(order.spec) for order in orders) > _BATCH_BYTES):
            yield batch
            batch = []
        batch.append(group)
    if batch:
        yield batch
