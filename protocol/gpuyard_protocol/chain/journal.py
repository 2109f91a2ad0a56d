"""The transactions that one key has signed, written down before any node sees them."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from gpuyard_protocol.settings.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE transactions (
        hash TEXT PRIMARY KEY,
        nonce INTEGER NOT NULL,
        family TEXT NOT NULL,
        fields TEXT NOT NULL,
        signed BLOB NOT NULL,
        signed_at REAL NOT NULL,
        watched_at REAL NOT NULL
    );
    CREATE INDEX transactions_by_nonce ON transactions (nonce)
    """
]
_KEPT_NONCES = 1000
_WATCH_SECONDS = 60


@dataclass(frozen=True)
class Signed:
    """`family` is the hash of the first of the transactions that differ from this one only in their fees."""

    hash: str
    family: str
    fields: dict[str, Any]
    signed: bytes
    signed_at: float


class TransactionJournal:
    """Hold `lock` from choosing a nonce until the node has the transaction."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, _MIGRATIONS)
        self.lock = FileLock(f"{path}.lock")

    def record(self, new: Signed, *, watched: bool) -> None:
        nonce = new.fields["nonce"]
        row = (new.hash, nonce, new.family, json.dumps(new.fields), new.signed, new.signed_at)
        self._database.execute(
            "REPLACE INTO transactions VALUES (?, ?, ?, ?, ?, ?, ?)", *row, new.signed_at if watched else 0
        )
        self._database.execute("DELETE FROM transactions WHERE nonce < ?", nonce - _KEPT_NONCES)

    def forget(self, family: str) -> None:
        self._database.execute("DELETE FROM transactions WHERE family = ?", family)

    def watch(self, family: str, *, wanted: bool = True) -> None:
        """Says whether its sender still waits for it. One that nobody waits for does not hold its nonce."""
        self._database.execute(
            "UPDATE transactions SET watched_at = ? WHERE hash = ?", time.time() if wanted else 0, family
        )

    def is_held(self, nonce: int) -> bool:
        since = time.time() - _WATCH_SECONDS
        return bool(
            self._database.execute(
                "SELECT 1 FROM transactions WHERE nonce = ? AND watched_at > ?", nonce, since
            )
        )

    def family(self, nonce: int, family: str | None = None) -> list[Signed]:
        """That family, or else the nonce's newest, with the highest fees first."""
        rows = self._database.execute("SELECT * FROM transactions WHERE nonce = ? ORDER BY rowid DESC", nonce)
        return [
            Signed(row["hash"], row["family"], json.loads(row["fields"]), row["signed"], row["signed_at"])
            for row in rows
            if row["family"] == (family or rows[0]["family"])
        ]

    def close(self) -> None:
        self._database.close()
