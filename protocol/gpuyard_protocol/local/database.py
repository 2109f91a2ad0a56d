"""Small SQLite files that threads and processes share, each with a schema version."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from gpuyard_protocol.errors import Error

log = logging.getLogger("gpuyard")

_PARTS = ("-wal", "-shm", "")


class DamagedError(Error):
    """The file is corrupt, or no database at all. A full disk, a lock or a permission is not this."""


def set_aside(path: Path) -> Path:
    """Renames a damaged database, so that the next to open `path` starts an empty one. Returns its name."""
    aside = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    for part in _PARTS:
        with suppress(FileNotFoundError):
            Path(f"{path}{part}").rename(f"{aside}{part}")
    return aside


class Database:
    def __init__(self, path: Path, migrations: Sequence[str], *, replace_damaged: bool = False) -> None:
        """`migrations[n]` is the script that takes the file from version n to n + 1.

        With `replace_damaged`, a damaged file is set aside whenever it shows, and an empty one is used.
        """
        self._path = path
        self._migrations = migrations
        self._replaces_damaged = replace_damaged
        self._lock = threading.Lock()
        # Switching to WAL does not wait for a busy file, so openers take turns.
        self._opening = FileLock(f"{path}.open")
        with self._errors():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with self._opening:
                try:
                    self._open()
                except DamagedError:
                    if not replace_damaged:
                        raise
                    self._replace()

    def execute(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        """Runs one statement. A change is on disk when this returns."""
        with self._lock:
            try:
                with self._errors():
                    return self._connection.execute(statement, values).fetchall()
            except DamagedError:
                if not self._replaces_damaged:
                    raise
            with self._errors(), self._opening:
                self._replace()
                return self._connection.execute(statement, values).fetchall()

    def check(self) -> None:
        """Reads the whole file, and raises DamagedError for damage that no statement has met yet."""
        if (found := self.execute("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise DamagedError(f"{self._path} is damaged: {' '.join(found.split())}.")

    def close(self) -> None:
        with self._lock, self._errors():
            self._connection.close()

    def _open(self) -> None:
        with self._errors():
            self._connection = sqlite3.connect(
                self._path, timeout=30, isolation_level=None, check_same_thread=False
            )
            self._connection.row_factory = sqlite3.Row
            try:
                self._inode = self._path.stat().st_ino
                for part in _PARTS:  # They hold names and commands, and others may read the folder.
                    with suppress(FileNotFoundError, PermissionError):
                        Path(f"{self._path}{part}").chmod(0o600)
                self._migrate()
            except BaseException:
                self._connection.close()  # A script that failed halfway still holds the write lock.
                raise

    def _replace(self) -> None:
        self._connection.close()
        if self._path.exists() and self._path.stat().st_ino == self._inode:  # Or another process has.
            log.warning("%s was damaged, and is set aside as %s.", self._path, set_aside(self._path).name)
        self._open()

    def _migrate(self) -> None:
        version = self._connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(self._migrations):
            raise Error(f"{self._path} has version {version}, from a newer gpuyard. Upgrade gpuyard.")
        self._connection.execute("PRAGMA journal_mode = WAL")
        for reached, script in enumerate(self._migrations[version:], version + 1):
            self._connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {reached}; COMMIT")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            kind = DamagedError if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) else Error
            raise kind(f"Cannot use {self._path}: {error}.") from error
