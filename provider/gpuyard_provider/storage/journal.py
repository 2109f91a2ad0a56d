"""What the daemon must still know after a crash."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from gpuyard_protocol.local.database import DamagedError, Database, set_aside
from gpuyard_protocol.model.types import Ending
from gpuyard_provider.model.run import Run
from gpuyard_provider.storage.journal_backup import Backup

log = logging.getLogger(__name__)

T = TypeVar("T")

_MIGRATIONS = [
    """
    CREATE TABLE runs (
        key TEXT PRIMARY KEY,
        task INTEGER NOT NULL,
        job INTEGER NOT NULL,
        run TEXT NOT NULL,
        closed_at REAL
    );
    CREATE INDEX runs_by_task ON runs (task);
    CREATE INDEX runs_by_job ON runs (job);
    CREATE INDEX runs_by_closing ON runs (closed_at);
    CREATE TABLE reports (
        service TEXT NOT NULL,
        key TEXT NOT NULL,
        body BLOB NOT NULL,
        due_at REAL NOT NULL DEFAULT 0,
        tries INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (service, key)
    );
    CREATE TABLE earnings (task INTEGER PRIMARY KEY, paid TEXT, block INTEGER);
    CREATE TABLE cordons (cluster INTEGER PRIMARY KEY, drain INTEGER NOT NULL);
    CREATE TABLE host_cordons (host TEXT PRIMARY KEY, drain INTEGER NOT NULL);
    CREATE TABLE pins (cluster INTEGER PRIMARY KEY, hosts TEXT NOT NULL);
    CREATE TABLE accepted (key TEXT PRIMARY KEY, forming INTEGER NOT NULL);
    CREATE TABLE images (id TEXT PRIMARY KEY, used_at REAL NOT NULL);
    CREATE TABLE private_images (id TEXT NOT NULL, client TEXT NOT NULL, PRIMARY KEY (id, client));
    CREATE TABLE starts (count INTEGER NOT NULL);
    INSERT INTO starts VALUES (0)
    """,
    # From here on a run has `uploads`. The row says that the journal and its backup have been merged.
    "CREATE TABLE backed_up (done INTEGER NOT NULL)",
]
_DEEPEST_REORG = 64
_RUN = TypeAdapter(Run)
# The backup has each run with the time of its closing, and these tables whole.
_RUN_BACKUP = TypeAdapter(tuple[Run, float | None])
_TABLE_BACKUP = TypeAdapter(list[tuple[int | str, int | float | str]])
_BACKED_UP_TABLES = ("cordons", "host_cordons", "pins", "images", "private_images")


@dataclass(frozen=True)
class QueuedReport:
    service: str
    key: str
    body: bytes
    tries: int


class Journal:
    """A run is open until it has ended and the chain no longer holds its task.

    Only the daemon changes runs, so it keeps the open ones in memory too.
    Whoever finds the file damaged sets it aside, and goes on with a new one that is filled from the backup.
    """

    def __init__(self, state: Path) -> None:
        self._path = state / "journal.sqlite"
        self._backup = Backup(state / "journal-backup")
        self._editing = threading.RLock()
        state.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._file_lock = FileLock(f"{self._path}.lock")
        self._connect()

    def check(self) -> None:
        """Reads the whole file, so that damage is mended before it matters."""
        self._mending(lambda: self._database.check())

    @cached_property
    def _open(self) -> dict[str, Run]:
        return {run.key: run for run in self._runs("closed_at IS NULL")}

    def add(self, run: Run) -> None:
        with self._editing:
            self._execute("REPLACE INTO earnings VALUES (?, NULL, NULL)", run.task)
            self._execute(
                "INSERT INTO runs VALUES (?, ?, ?, ?, NULL)", run.key, run.task, run.job, _RUN.dump_json(run)
            )
            self._open[run.key] = run
            self._back_up_run(run.key)

    def run(self, key: str) -> Run:
        return self._open.get(key) or self._runs("key = ?", key)[0]

    def change(self, key: str, **fields: Any) -> Run:
        with self._editing:
            run = replace(self.run(key), **fields)
            self._execute("UPDATE runs SET run = ? WHERE key = ?", _RUN.dump_json(run), key)
            if key in self._open:
                self._open[key] = run
            self._back_up_run(key)
            return run

    def give_verdict(self, key: str, verdict: Ending) -> Run:
        """The first verdict stands: a job that is stopped at its limit has not failed with code 143."""
        with self._editing:
            run = self.run(key)
            return run if run.verdict else self.change(key, verdict=verdict)

    def close_run(self, key: str, now: float) -> None:
        with self._editing:
            self._execute("UPDATE runs SET closed_at = ? WHERE key = ?", now, key)
            self._open.pop(key, None)
            self._back_up_run(key)

    def open_runs(self) -> list[Run]:
        return list(self._open.values())

    def reopen(self, keys: Iterable[str]) -> None:
        """A reorg can bring back a task whose run was closed."""
        for key in [key for key in keys if key not in self._open]:
            with self._editing:
                for run in self._runs("key = ?", key):
                    self._execute("UPDATE runs SET closed_at = NULL WHERE key = ?", key)
                    self._open[key] = run
                    self._back_up_run(key)

    def runs_of_task(self, task: int) -> list[Run]:
        """The newest first."""
        return self._runs("task = ? ORDER BY rowid DESC", task)

    def runs_of_job(self, job: int) -> list[Run]:
        return self._runs("job = ?", job)

    def closed_before(self, moment: float) -> list[str]:
        """The oldest first."""
        query = "SELECT key FROM runs WHERE closed_at < ? ORDER BY closed_at"
        return [row["key"] for row in self._execute(query, moment)]

    def forget(self, key: str) -> None:
        self._execute("DELETE FROM accepted WHERE key = ?", key)
        self._execute("DELETE FROM runs WHERE key = ?", key)
        self._backup.remove(f"run-{key}")

    def record_pay(self, task: int, paid: int, block: int) -> None:
        """Does nothing for a task that this machine never had."""
        self._execute("UPDATE earnings SET paid = ?, block = ? WHERE task = ?", str(paid), block, task)

    def doubt_recent_pay(self) -> None:
        """A task that is mined again after a reorg ends at another time, and is paid another amount."""
        statement = "UPDATE earnings SET paid = NULL WHERE block > (SELECT max(block) FROM earnings) - ?"
        self._execute(statement, _DEEPEST_REORG)

    def earnings(self) -> dict[int, int | None]:
        """What each task that this machine has had was paid, where that is on record."""
        rows = self._execute("SELECT task, paid FROM earnings")
        return {row["task"]: None if row["paid"] is None else int(row["paid"]) for row in rows}

    def cordons(self) -> dict[int, bool]:
        """The clusters that take no new task, and whether each also gives up the one that it has."""
        return {row["cluster"]: bool(row["drain"]) for row in self._execute("SELECT * FROM cordons")}

    def cordon(self, cluster: int, *, drain: bool = False) -> None:
        self._write("cordons", "REPLACE INTO cordons VALUES (?, ?)", cluster, drain)

    def uncordon(self, cluster: int) -> None:
        self._write("cordons", "DELETE FROM cordons WHERE cluster = ?", cluster)

    def host_cordons(self) -> dict[str, bool]:
        return {row["host"]: bool(row["drain"]) for row in self._execute("SELECT * FROM host_cordons")}

    def cordon_host(self, host: str, *, drain: bool = False) -> None:
        self._write("host_cordons", "REPLACE INTO host_cordons VALUES (?, ?)", host, drain)

    def uncordon_host(self, host: str) -> None:
        self._write("host_cordons", "DELETE FROM host_cordons WHERE host = ?", host)

    def pins(self) -> dict[int, tuple[str, ...]]:
        rows = self._execute("SELECT * FROM pins WHERE hosts != ''")
        return {row["cluster"]: tuple(row["hosts"].split()) for row in rows}

    def pin(self, cluster: int, hosts: Iterable[str]) -> None:
        """With no hosts, the cluster may run anywhere again."""
        self._write("pins", "REPLACE INTO pins VALUES (?, ?)", cluster, " ".join(hosts))

    def accepted(self) -> frozenset[tuple[str, int]]:
        return frozenset((row["key"], row["forming"]) for row in self._execute("SELECT * FROM accepted"))

    def accept(self, key: str, forming: int) -> None:
        """The operator's yes holds for that run's next move alone."""
        self._execute("REPLACE INTO accepted VALUES (?, ?)", key, forming)

    def note_image(self, image_id: str, now: float, *, pulled: bool) -> None:
        """Notes a use. Only an image that a job's pull brought into the engine is ours to remove."""
        if pulled:
            self._write("images", "REPLACE INTO images VALUES (?, ?)", image_id, now)
        else:
            statement = "UPDATE images SET used_at = ?1 WHERE id = ?2 AND used_at < ?1 - 1"
            self._execute(statement, now, image_id)

    def pulled_images(self) -> list[str]:
        """The longest unused first."""
        return [row["id"] for row in self._execute("SELECT id FROM images ORDER BY used_at")]

    def forget_image(self, image_id: str) -> None:
        self._write("images", "DELETE FROM images WHERE id = ?", image_id)

    def note_private_image(self, image_id: str, client: str) -> None:
        self._write("private_images", "REPLACE INTO private_images VALUES (?, ?)", image_id, client)

    def clients_of_private_image(self, image_id: str) -> set[str]:
        rows = self._execute("SELECT client FROM private_images WHERE id = ?", image_id)
        return {row["client"] for row in rows}

    def count_start(self) -> int:
        self._execute("UPDATE starts SET count = count + 1")
        return int(self._execute("SELECT count FROM starts")[0]["count"])

    def queue_report(self, service: str, key: str, body: bytes) -> None:
        self._execute("REPLACE INTO reports (service, key, body) VALUES (?, ?, ?)", service, key, body)

    def due_reports(self, service: str, now: float) -> list[QueuedReport]:
        query = "SELECT service, key, body, tries FROM reports WHERE service = ? AND due_at <= ? LIMIT 100"
        return [QueuedReport(*row) for row in self._execute(query, service, now)]

    def put_off_report(self, report: QueuedReport, until: float) -> None:
        statement = "UPDATE reports SET due_at = ?, tries = tries + 1 WHERE service = ? AND key = ?"
        self._execute(statement, until, report.service, report.key)

    def drop_report(self, report: QueuedReport) -> None:
        self._execute("DELETE FROM reports WHERE service = ? AND key = ?", report.service, report.key)

    def close(self) -> None:
        self._database.close()

    def _runs(self, condition: str, *values: object) -> list[Run]:
        query = f"SELECT run FROM runs WHERE {condition}"
        return self._mending(lambda: [_parse_run(row[0]) for row in self._database.execute(query, *values)])

    def _execute(self, statement: str, *values: object) -> list[sqlite3.Row]:
        return self._mending(lambda: self._database.execute(statement, *values))

    def _write(self, table: str, statement: str, *values: object) -> None:
        with self._editing, self._file_lock:  # The owner's commands write these too.
            self._execute(statement, *values)
            self._mending(lambda: self._back_up_table(table))

    def _back_up_run(self, key: str) -> None:
        for run, closed_at in self._execute("SELECT run, closed_at FROM runs WHERE key = ?", key):
            self._backup.write(f"run-{key}", _RUN_BACKUP.dump_json((_parse_run(run), closed_at)))

    def _back_up_table(self, table: str) -> None:
        rows = self._database.execute(f"SELECT * FROM {table}")
        self._backup.write(table, _TABLE_BACKUP.dump_json([tuple(row) for row in rows]))

    def _mending(self, use: Callable[[], T]) -> T:
        with self._editing:
            if self._inode() != self._opened_inode:  # Another process has replaced the file.
                self._reconnect()
            try:
                return use()
            except DamagedError:
                self._reconnect(damaged=True)
                return use()

    def _reconnect(self, *, damaged: bool = False) -> None:
        stale = self._database
        with self._file_lock:
            if damaged and self._inode() == self._opened_inode:
                self._set_aside()
            self._connect()
        stale.close()

    def _connect(self) -> None:
        with self._file_lock:
            try:
                self._open_file()
            except DamagedError:
                self._set_aside()
                self._open_file()

    def _open_file(self) -> None:
        self._database = Database(self._path, _MIGRATIONS)
        try:
            if not self._database.execute("SELECT 1 FROM backed_up"):
                self._merge_with_backup()
        except DamagedError:
            self._database.close()
            raise
        self._opened_inode = self._inode()

    def _merge_with_backup(self) -> None:
        """Fills a new journal from the backup, and makes the first backup of an older release's."""
        execute = self._database.execute
        for key, run, closed_at in execute("SELECT key, run, closed_at FROM runs"):
            self._backup.write(f"run-{key}", _RUN_BACKUP.dump_json((_parse_run(run), closed_at)))
        saved = sorted(self._backup.read("run-*", _RUN_BACKUP), key=lambda one: one[0].began_at)
        for run, closed_at in saved:
            row = (run.key, run.task, run.job, _RUN.dump_json(run), closed_at)
            execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?)", *row)
            execute("INSERT OR IGNORE INTO earnings VALUES (?, NULL, NULL)", run.task)
        for table in _BACKED_UP_TABLES:
            for rows in self._backup.read(table, _TABLE_BACKUP):
                for pair in rows:
                    execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", *pair)
            self._back_up_table(table)
        execute("INSERT INTO backed_up VALUES (1)")

    def _set_aside(self) -> None:
        aside = set_aside(self._path)
        log.warning("The journal was damaged. It is kept as %s, and rebuilt from its backup.", aside)

    def _inode(self) -> int | None:
        return self._path.stat().st_ino if self._path.exists() else None


def _parse_run(stored: bytes) -> Run:
    try:
        return _RUN.validate_json(stored)
    except ValidationError:
        raise DamagedError("The journal holds a run that cannot be read.") from None
