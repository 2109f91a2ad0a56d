"""One market's index. Each method is one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from gpuyard_protocol.model.events import Log
from gpuyard_protocol.wire.reports import Report
from gpuyard_stats import schema
from gpuyard_stats.database import Database, DatabaseError
from gpuyard_stats.document import Figures
from gpuyard_stats.names import normalise
from gpuyard_stats.queries import read_figures
from gpuyard_stats.rows import Submission, earlier_tasks, to_rows

_KEPT_CHECKPOINTS = 256
_KEYS_PER_QUERY = 500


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
        self._database = database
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
        with self._database.read() as connection:
            found = connection.execute(select(schema.checkpoints).order_by(schema.checkpoints.c.block.desc()))
            return [Checkpoint(*row) for row in found]

    def apply(self, first: int, last: Checkpoint, logs: Sequence[Log]) -> None:
        """Replaces all that is known from block `first` on with these events, and moves the cursor."""
        with self._database.write() as connection:
            _forget_events(connection, first)
            for table, rows in to_rows(logs, _submissions(connection, sorted(earlier_tasks(logs)))).items():
                if rows:
                    connection.execute(insert(table), rows)
            _move_cursor(connection, last)

    def rewind(self, to: Checkpoint | None) -> None:
        """Forgets what came from the chain after this checkpoint, or all of it."""
        first = to.block + 1 if to else 0
        with self._database.write() as connection:
            _forget_events(connection, first)
            connection.execute(delete(schema.checkpoints).where(schema.checkpoints.c.block >= first))

    def assignment(self, task: int) -> Assignment | None:
        columns = schema.assignments.c
        with self._database.read() as connection:
            query = select(columns.provider, columns.fingerprint).where(columns.task == task)
            row = connection.execute(query).first()
        return Assignment(*row) if row else None

    def add_report(self, provider: str, report: Report) -> None:
        """The first report of a task stands, so a provider cannot move its past runs between rows."""
        key = {"task": report.task, "fingerprint": report.fingerprint, "provider": provider}
        values = {"framework": normalise(report.framework), "phase_seconds": report.phase_seconds}
        with self._database.write() as connection:
            if not connection.execute(select(schema.reports).filter_by(**key)).first():
                connection.execute(insert(schema.reports).values(key | values))

    def figures(self) -> Figures:
        with self._database.read() as connection:
            return read_figures(connection)


def _forget_events(connection: Connection, first: int) -> None:
    for table in reversed(schema.EVENT_TABLES):
        connection.execute(delete(table).where(table.c.block >= first))


def _submissions(connection: Connection, indexes: list[int]) -> dict[int, Submission]:
    columns, found = schema.tasks.c, {}
    for start in range(0, len(indexes), _KEYS_PER_QUERY):
        wanted = columns.task.in_(indexes[start : start + _KEYS_PER_QUERY])
        for row in connection.execute(
            select(columns.task, columns.client, columns.gpu, columns.spec).where(wanted)
        ):
            found[row.task] = Submission(row.client, row.gpu, row.spec)
    return found


def _move_cursor(connection: Connection, to: Checkpoint) -> None:
    block = schema.checkpoints.c.block
    connection.execute(delete(schema.checkpoints).where(block >= to.block))
    connection.execute(insert(schema.checkpoints).values(block=to.block, hash=to.hash))
    kept = select(block).order_by(block.desc()).limit(_KEPT_CHECKPOINTS)
    connection.execute(delete(schema.checkpoints).where(block.not_in(kept)))
