"""Small SQLite files that threads and processes share, each with a schema version."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from gpuyard_protocol.errors import Error


class Database:
    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        """`migrations[n]` is the script that takes the file from version n to n + 1."""
        self._path = path
        self._lock = threading.Lock()
        with self._guard():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Switching to WAL does not wait for a busy file, so openers take turns.
            with FileLock(f"{path}.open"):
                self._connection = sqlite3.connect(
                    path, timeout=30, isolation_level=None, check_same_thread=False
                )
                self._connection.row_factory = sqlite3.Row
                try:
                    self._migrate(migrations)
                except BaseException:
                    self._connection.close()  # A script that failed halfway still holds the write lock.
                    raise

    def execute(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        """Runs one statement. A change is on disk when this returns."""
        with self._guard():
            return self._connection.execute(statement, values).fetchall()

    def close(self) -> None:
        with self._guard():
            self._connection.close()

    def _migrate(self, migrations: Sequence[str]) -> None:
        version = self._connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(migrations):
            raise Error(f"{self._path} has version {version}, from a newer gpuyard. Upgrade gpuyard.")
        self._connection.execute("PRAGMA journal_mode = WAL")
        for reached, script in enumerate(migrations[version:], version + 1):
            self._connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {reached}; COMMIT")

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.DatabaseError, OSError) as error:
                raise Error(f"Cannot use {self._path}: {error}.") from error
