"""One market's index. Each method is one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from gpuyard_protocol.model.events import Log
from gpuyard_protocol.model.labels import normalise
from gpuyard_protocol.wire.reports import Ping, Report
from gpuyard_stats import schema
from gpuyard_stats.current_clusters import renew_clusters, touched_clusters
from gpuyard_stats.database import Database, DatabaseError, in_chunks, insert_rows
from gpuyard_stats.rows import Submission, earlier_tasks, to_rows
from gpuyard_stats.sums import count_blocks, count_ending

KEPT_CHECKPOINTS = 256


@dataclass(frozen=True)
class Checkpoint:
    block: int
    hash: str


@dataclass(frozen=True)
class Assignment:
    provider: str
    fingerprint: str


class Store:
    def __init__(self, database: Database, chain: str, scheduler: str) -> None:
        """Claims a new database for this market, and refuses one of another. `chain` is `Node.chain_name`."""
        self.database = database
        with database.write() as connection:
            owner = connection.execute(select(schema.market)).first()
            if owner is None:
                connection.execute(insert(schema.market).values(chain=chain, scheduler=scheduler))
            elif tuple(owner) != (chain, scheduler):
                raise DatabaseError(
                    f"{database.name} indexes another market, {owner.scheduler} on chain {owner.chain}, "
                    f"not {scheduler} on chain {chain}. Name a new database."
                )

    def checkpoints(self) -> list[Checkpoint]:
        """Newest first."""
        with self.database.read() as connection:
            found = connection.execute(select(schema.checkpoints).order_by(schema.checkpoints.c.block.desc()))
            return [Checkpoint(*row) for row in found]

    def apply(self, first: int, last: Checkpoint, logs: Sequence[Log]) -> None:
        """Replaces all that is known from block `first` on with these events, and moves the cursor."""
        with self.database.write() as connection:
            touched = _forget_events(connection, first)
            for table, rows in to_rows(logs, _submissions(connection, earlier_tasks(logs))).items():
                insert_rows(connection, table, rows)
            if logs:
                count_blocks(connection, first, +1)
                touched |= touched_clusters(connection, first)
            renew_clusters(connection, touched)
            _move_cursor(connection, last)

    def rewind(self, to: Checkpoint | None) -> None:
        """Forgets what came from the chain after this checkpoint, or all of it."""
        with self.database.write() as connection:
            if to is None:
                for table in (*schema.EVENT_TABLES, *schema.DERIVED_TABLES, schema.checkpoints):
                    connection.execute(delete(table))
                return
            renew_clusters(connection, _forget_events(connection, to.block + 1))
            connection.execute(delete(schema.checkpoints).where(schema.checkpoints.c.block > to.block))

    def assignment(self, task: int) -> Assignment | None:
        columns = schema.assignments.c
        with self.database.read() as connection:
            query = select(columns.provider, columns.fingerprint).where(columns.task == task)
            row = connection.execute(query).first()
        return Assignment(*row) if row else None

    def add_report(self, provider: str, report: Report) -> None:
        """The first report of a task stands, so a provider cannot move its past runs between rows."""
        key = {"task": report.task, "fingerprint": report.fingerprint, "provider": provider}
        values = report.model_dump(include={"phase_seconds", "gpu_use"}) | {
            "framework": normalise(report.framework)
        }
        with self.database.write() as connection:
            if not connection.execute(select(schema.reports).filter_by(**key)).first():
                count_ending(connection, report.task, -1)
                connection.execute(insert(schema.reports).values(key | values))
                count_ending(connection, report.task, +1)

    def clusters_of(self, provider: str) -> set[int]:
        with self.database.read() as connection:
            return set(connection.scalars(select(schema.clusters.c.cluster).filter_by(provider=provider)))

    def add_ping(self, provider: str, ping: Ping) -> None:
        """One that is no newer than the last changes nothing, so a replay keeps no dead machine alive."""
        with self.database.write() as connection:
            if ping.time <= (
                connection.scalar(select(schema.pings.c.time).filter_by(provider=provider)) or -1
            ):
                return
            for table in (schema.pings, schema.pinged):
                connection.execute(delete(table).filter_by(provider=provider))
            connection.execute(
                insert(schema.pings).values(provider=provider, time=ping.time, images=ping.images)
            )
            named = {
                live.cluster: (provider, live.cluster, live.claims, live.memory, live.disk)
                for live in ping.clusters
            }
            insert_rows(connection, schema.pinged, list(named.values()))


def _forget_events(connection: Connection, first: int) -> set[int]:
    """Returns the clusters that they spoke of."""
    touched = touched_clusters(connection, first)
    count_blocks(connection, first, -1)
    for table in schema.EVENT_TABLES:
        connection.execute(delete(table).where(table.c.block >= first))
    return touched


def _submissions(connection: Connection, indexes: set[int]) -> dict[int, Submission]:
    query = select(schema.tasks.c.task, *(schema.tasks.c[name] for name in Submission._fields))
    return {
        task: Submission(*fields)
        for chunk in in_chunks(indexes)
        for task, *fields in connection.execute(query.where(schema.tasks.c.task.in_(chunk)))
    }


def _move_cursor(connection: Connection, to: Checkpoint) -> None:
    block = schema.checkpoints.c.block
    connection.execute(delete(schema.checkpoints).where(block >= to.block))
    connection.execute(insert(schema.checkpoints).values(block=to.block, hash=to.hash))
    kept = select(block).order_by(block.desc()).limit(KEPT_CHECKPOINTS)
    connection.execute(delete(schema.checkpoints).where(block.not_in(kept)))
