"""The transactions that one key has signed, written down before any node sees them."""

import time
from pathlib import Path

from filelock import FileLock

from gpuyard_protocol.settings.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE transactions (
        hash TEXT PRIMARY KEY,
        nonce INTEGER NOT NULL,
        signed BLOB NOT NULL,
        watched_at REAL NOT NULL
    );
    CREATE INDEX transactions_by_nonce ON transactions (nonce)
    """
]
_KEPT_NONCES = 1000
_WATCH_SECONDS = 60


class TransactionJournal:
    """Hold `lock` from choosing a nonce until the node has the transaction."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, _MIGRATIONS)
        self.lock = FileLock(f"{path}.lock")

    def record(self, transaction_hash: str, nonce: int, signed: bytes) -> None:
        self._database.execute(
            "REPLACE INTO transactions VALUES (?, ?, ?, ?)", transaction_hash, nonce, signed, time.time()
        )
        self._database.execute("DELETE FROM transactions WHERE nonce < ?", nonce - _KEPT_NONCES)

    def forget(self, transaction_hash: str) -> None:
        self._database.execute("DELETE FROM transactions WHERE hash = ?", transaction_hash)

    def watch(self, transaction_hash: str, *, wanted: bool = True) -> None:
        """Says whether its sender still waits for it. One that nobody waits for does not hold its nonce."""
        self._database.execute(
            "UPDATE transactions SET watched_at = ? WHERE hash = ?",
            time.time() if wanted else 0,
            transaction_hash,
        )

    def is_held(self, nonce: int) -> bool:
        since = time.time() - _WATCH_SECONDS
        return bool(
            self._database.execute(
                "SELECT 1 FROM transactions WHERE nonce = ? AND watched_at > ?", nonce, since
            )
        )

    def newest(self, nonce: int) -> bytes | None:
        rows = self._database.execute(
            "SELECT signed FROM transactions WHERE nonce = ? ORDER BY rowid DESC LIMIT 1", nonce
        )
        return rows[0]["signed"] if rows else None

    def close(self) -> None:
        self._database.close()
