"""From prepared orders to tasks on chain, paid for once even if the program is cut off and run again."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from gpuyard._request.fingerprint import asked
from gpuyard._request.terms import longest_life
from gpuyard._session import Session
from gpuyard._submit.inputs import Supplies
from gpuyard._submit.quote import Prepared
from gpuyard._submit.sealing import final_orders
from gpuyard._track.discovery import opened_spec
from gpuyard_protocol.chain.tx.intents import DAY, Intent
from gpuyard_protocol.chain.tx.sender import Receipt
from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.events import TaskSubmitted
from gpuyard_protocol.model.types import Order, Reason

log = logging.getLogger("gpuyard")

# Nodes take transactions of 128 KB and 16.7 million gas at most, and a new image costs up to 160,000.
BATCH_ORDERS = 20
_BATCH_BYTES = 64 * 1024
_INTENT_SECONDS = 30 * DAY
_RESULT_SECONDS = 3 * DAY  # How long providers keep a result by default.


def submit(
    session: Session,
    jobs: Sequence[Prepared],
    supplies: Supplies,
    show: Callable[[list[int]], None] = lambda jobs: None,
) -> list[int]:
    """Returns each one's job, or its first replica's. Uploads to a bucket come before money moves.

    Until `show` has been given the numbers, the same request takes up these jobs and pays for no others.
    """
    request = asked(session.reader.market.scheduler, [one.need for one in jobs])
    with session.sender.intent(request, _INTENT_SECONDS) as intent:
        submitted = _take_up(session, intent, jobs)
        groups = [final_orders(session, one, supplies) for one in jobs[len(submitted) :]]
        _hold_inputs(session, intent, jobs)
        try:
            while len(submitted) < len(jobs):
                orders = _batch(groups[len(submitted) - len(jobs) :])
                call, escrow = session.calls.submit(orders), sum(one.terms.escrow for one in orders)
                receipt = session.funds.pay_for(call, escrow, intent.step(str(len(submitted))))
                found = _jobs_in(receipt, jobs[len(submitted) :])
                submitted += found
                _note(session, receipt, jobs[len(submitted) - len(found) :])
        except Error as error:
            if submitted:
                error.args = (
                    f"{error}\nThe first {len(submitted)} jobs were submitted: `gpuyard jobs` lists them. "
                    "The same request again submits only the rest.",
                )
            raise
        except KeyboardInterrupt:
            log.warning(
                "The job may have been sent, and `gpuyard jobs` then lists it. "
                "The same request again takes it up, and does not pay twice."
            )
            raise
        show(submitted)
    session.stash.release(_holder(intent))
    return submitted


def _take_up(session: Session, intent: Intent, jobs: Sequence[Prepared]) -> list[int]:
    """The jobs that the same request submitted before it was cut off."""
    found: list[int] = []
    receipts: dict[int, Receipt] = {}
    while len(found) < len(jobs) and (receipt := session.sender.earlier(intent.step(str(len(found))))):
        receipts[len(found)] = receipt
        found += _jobs_in(receipt, jobs[len(found) :])
    if not found:
        return []
    which = f"job {found[0]}" + (f" and {len(found) - 1} more" if found[1:] else "")
    if not any(_is_of_use(session, job) for job in found):
        log.warning("An earlier try submitted %s, which ended with nothing to fetch. Submitting anew.", which)
        session.sender.forget(intent, [str(first) for first in receipts])
        return []
    log.warning(
        "An earlier try was cut off after it paid for %s. Taking that up, and not paying again.", which
    )
    for first, receipt in receipts.items():
        _note(session, receipt, jobs[first:])
    return found


def _is_of_use(session: Session, job: int) -> bool:
    """Whether the job may yet run, or has run and still has a log or a result."""
    task = session.reader.attempts(job)[-1]
    if not task.ended:
        return not task.cancelled_at
    if task.ended_at < session.node.block().timestamp - _RESULT_SECONDS:
        return False
    if task.reason is Reason.JOB_FAILED:
        return session.reader.ending(task).ending.cause != "input_missing"
    return task.reason in (Reason.FINISHED, Reason.TIME_LIMIT)


def _submissions(receipt: Receipt, jobs: Sequence[Prepared]) -> Iterator[tuple[Prepared, int, TaskSubmitted]]:
    """Each with its job and its replica's number. The receipt is of the first few of `jobs`."""
    orders = ((job, replica) for job in jobs for replica in range(len(job.orders)))
    for event in receipt.events:
        if isinstance(event, TaskSubmitted):
            yield *next(orders), event


def _jobs_in(receipt: Receipt, jobs: Sequence[Prepared]) -> list[int]:
    if not (found := [event.task for _, replica, event in _submissions(receipt, jobs) if replica == 0]):
        raise Error(f"The node's receipt of transaction {receipt.hash} names no job. See `gpuyard jobs`.")
    return found


def _note(session: Session, receipt: Receipt, jobs: Sequence[Prepared]) -> None:
    """The jobs are paid for, so nothing here may fail and hide their numbers."""
    names = {}
    for job, replica, event in _submissions(receipt, jobs):
        names[event.task] = job.need.spec.name
        with _only_warning(f"Job {event.task} is submitted, but its files cannot be kept for it."):
            session.note_spec(event.task, spec := opened_spec(session, event, job.orders[replica]))
            session.courier.carry(event.task, spec, event.terms)
    with _only_warning(f"Job {min(names)} is submitted, but cannot be noted on this machine."):
        session.history.add(names)


@contextmanager
def _only_warning(what: str) -> Iterator[None]:
    try:
        yield
    except (Error, OSError) as error:
        log.warning("%s %s", what, error)


def _hold_inputs(session: Session, intent: Intent, jobs: Sequence[Prepared]) -> None:
    """So that `gpuyard wait` can send them to a job whose submit was cut off."""
    needs = [job.need for job in jobs if job.need.spec.uploads and not job.need.has_bucket]
    seconds = max((longest_life(need.terms, session.reader.rules) for need in needs), default=0)
    with suppress(OSError):
        session.stash.hold(
            _holder(intent), {one.digest for need in needs for one in need.spec.uploads}, seconds
        )


def _holder(intent: Intent) -> str:
    return f"intent-{intent.id}"


def _batch(groups: Sequence[list[Order]]) -> list[Order]:
    """The orders of the first few. Replicas stay together, so that their numbers follow each other."""
    batch = groups[0]
    for group in groups[1:]:
        orders = batch + group
        if len(orders) > BATCH_ORDERS or sum(len(order.spec) for order in orders) > _BATCH_BYTES:
            break
        batch = orders
    return batch
