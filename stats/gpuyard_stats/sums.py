"""Keeps the sums in step with the events, which are counted in after an insert and out before a delete."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, bindparam, delete, func, select
from sqlalchemy.dialects import postgresql, sqlite

from gpuyard_protocol.model.causes import UNPROVEN_FAULTS, Cause
from gpuyard_protocol.model.types import Reason
from gpuyard_stats import schema
from gpuyard_stats.schema import assignments, endings, reports, tasks

PERIOD_SECONDS = 600

# These say nothing of whether the work can succeed on the hardware.
_NOT_RUNS = {reason.label for reason in (Reason.CANCELLED, Reason.DECLINED, Reason.HANDED_BACK)}
# With these the provider did its part, whatever became of the job.
_KEPT = {reason.label for reason in (Reason.FINISHED, Reason.JOB_FAILED, Reason.TIME_LIMIT)}
# Plain words, as psycopg would send an enum's member by its name.
_UNPROVEN = sorted(cause.value for cause in UNPROVEN_FAULTS)

REPORT_OF_ASSIGNMENT = and_(
    reports.c.task == assignments.c.task,
    reports.c.fingerprint == assignments.c.fingerprint,
    reports.c.provider == assignments.c.provider,
)
FRAMEWORK = func.coalesce(tasks.c.framework, reports.c.framework, assignments.c.image_name)

Changes = defaultdict[Table, defaultdict[tuple[Any, ...], Counter[str]]]


def count_blocks(connection: Connection, first: int, sign: int) -> None:
    """Counts in, or with a sign of -1 out, all events from block `first` on."""
    changes = _no_changes()
    queues = changes[schema.queues]
    # Not GROUP BY, for which SQLite would walk the whole index of GPUs.
    for gpu, count in Counter(connection.scalars(select(tasks.c.gpu).where(tasks.c.block >= first))).items():
        queues[gpu,]["waiting"] += count
    assigned = select(tasks.c.gpu).join(assignments, assignments.c.task == tasks.c.task)
    for gpu, count in Counter(connection.scalars(assigned.where(assignments.c.block >= first))).items():
        queues[gpu,].update(waiting=-count, running=count)
    _count_endings(connection, endings.c.block >= first, changes)
    _apply(connection, changes, sign)


def count_ending(connection: Connection, task: int, sign: int) -> None:
    """The same for one task's end, if it has one, as a report can move it to another framework."""
    _count_endings(connection, endings.c.task == task, changes := _no_changes())
    _apply(connection, changes, sign)


def _no_changes() -> Changes:
    return defaultdict(lambda: defaultdict(Counter))


def _count_endings(connection: Connection, which: ColumnElement[bool], changes: Changes) -> None:
    source = (
        endings.join(tasks, tasks.c.task == endings.c.task)
        .outerjoin(assignments, assignments.c.task == endings.c.task)
        .outerjoin(reports, REPORT_OF_ASSIGNMENT)
    )
    # A provider must not choose, by its report, which others it is compared with.
    on_chain = func.coalesce(tasks.c.framework, assignments.c.image_name)
    what = (tasks.c.task_type, tasks.c.gpu, FRAMEWORK, on_chain, tasks.c.client, assignments.c.provider)
    how = (endings.c.time, endings.c.reason, endings.c.cause, tasks.c.job, tasks.c.task)
    rows = connection.execute(select(*what, *how).select_from(source).where(which))
    queues, tallies, periods, by_client, by_framework = (
        changes[table] for table in schema.DERIVED_TABLES[1:]
    )
    for task_type, gpu, framework, peers, client, provider, time, reason, cause, job, task in rows:
        queues[gpu,]["running" if provider else "waiting"] -= 1
        if provider is None or reason == "cancelled":
            continue
        if reason not in _KEPT:
            if cause not in _UNPROVEN:
                by_client[provider, client]["tasks"] += 1
        elif (reason, cause) != ("job_failed", Cause.INPUT_MISSING):  # Its gateway may be at fault.
            failed = int(reason != "finished")
            by_client[provider, client].update(tasks=1, kept=1, failed=failed)
            by_framework[provider, peers].update(jobs=1, failed=failed)
            for earlier in _unproven_failures(connection, client, job, task) if task != job else ():
                by_client[earlier, client]["tasks"] += 1
        if reason not in _NOT_RUNS:
            (tally := tallies[task_type, gpu, framework])["runs"] += 1
            tally["successes"] += reason == "finished"
            periods[time // PERIOD_SECONDS, gpu, reason, cause]["runs"] += 1


def _unproven_failures(connection: Connection, client: str, job: int, before: int) -> Sequence[str]:
    """The provider of each such attempt of the job."""
    ended = tasks.join(endings, endings.c.task == tasks.c.task)
    query = select(assignments.c.provider).select_from(
        ended.join(assignments, assignments.c.task == tasks.c.task)
    )
    of_job = (tasks.c.client == client, tasks.c.task.between(job, before - 1), tasks.c.job == job)
    return connection.scalars(query.where(*of_job, endings.c.cause.in_(_UNPROVEN))).all()


def _apply(connection: Connection, changes: Changes, sign: int) -> None:
    for table, deltas in changes.items():
        keys = [column.name for column in table.primary_key]
        counts = [column.name for column in table.c if column.name not in keys]
        rows = [
            dict(zip(keys, key, strict=True)) | {name: sign * delta[name] for name in counts}
            for key, delta in deltas.items()
        ]
        if not rows:
            continue
        _add(connection, table, keys, counts, rows)
        if sign < 0 or table is schema.queues:
            emptied = [table.c[name] == bindparam(name) for name in keys] + [
                table.c[name] == 0 for name in counts
            ]
            connection.execute(
                delete(table).where(*emptied), [{name: row[name] for name in keys} for row in rows]
            )


def _add(
    connection: Connection, table: Table, keys: list[str], counts: list[str], rows: Sequence[Any]
) -> None:
    new = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
    added = {name: table.c[name] + new.excluded[name] for name in counts}
    connection.execute(new.on_conflict_do_update(index_elements=keys, set_=added), rows)
