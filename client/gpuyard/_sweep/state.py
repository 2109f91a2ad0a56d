"""What this machine knows of a sweep, so that it can be continued."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, Field

from gpuyard._sweep.params import Row
from gpuyard_protocol.local.config import state_folder
from gpuyard_protocol.local.database import Database
from gpuyard_protocol.model.spec import Input

_MIGRATIONS = [
    """
    CREATE TABLE sweep (facts TEXT NOT NULL, unsure_since INTEGER, cancelled INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE rows (
        number INTEGER PRIMARY KEY,
        key TEXT NOT NULL UNIQUE,
        cells TEXT NOT NULL,
        job INTEGER
    )
    """
]


class Snapshot(BaseModel):
    """`token` starts the tag of each of its jobs. The rest keeps all rows on the same settings and bytes."""

    token: str = Field(default_factory=lambda: secrets.token_hex(6))
    settings: dict[str, Any]
    images: dict[str, str]
    archives: dict[str, Input]


@dataclass(frozen=True)
class Entry:
    number: int
    key: str
    values: dict[str, str]
    job: int | None


def record_path(chain_name: str, scheduler: str, client: str, name: str) -> Path:
    owner = json.dumps([chain_name, scheduler, client, name])
    return state_folder() / "sweeps" / f"{hashlib.sha256(owner.encode()).hexdigest()[:24]}.sqlite"


class SweepRecord:
    """Whoever submits rows holds `lock`."""

    def __init__(self, path: Path) -> None:
        self.identity = path.stem
        self._database = Database(path, _MIGRATIONS)
        self.lock = FileLock(f"{path}.lock")

    @property
    def snapshot(self) -> Snapshot | None:
        found = self._database.execute("SELECT facts FROM sweep")
        return Snapshot.model_validate_json(found[0]["facts"]) if found else None

    def begin(self, snapshot: Snapshot, rows: Mapping[str, Row]) -> None:
        """A row keeps its number for good. One that has left the file is dropped unless it was submitted."""
        statement = "REPLACE INTO sweep (rowid, facts) VALUES (1, ?)"
        self._database.execute(statement, snapshot.model_dump_json())
        listed = json.dumps([[key, json.dumps(row.values)] for key, row in rows.items()])
        keys = "SELECT json_extract(value, '$[0]')"
        self._database.execute(
            f"DELETE FROM rows WHERE job IS NULL AND key NOT IN ({keys} FROM json_each(?))", listed
        )
        self._database.execute(
            f"INSERT OR IGNORE INTO rows (key, cells) {keys}, json_extract(value, '$[1]') FROM json_each(?)",
            listed,
        )

    def entries(self) -> list[Entry]:
        found = self._database.execute("SELECT * FROM rows ORDER BY number")
        return [Entry(row["number"], row["key"], json.loads(row["cells"]), row["job"]) for row in found]

    def note_job(self, key: str, job: int) -> None:
        self._database.execute("UPDATE rows SET job = ? WHERE key = ?", job, key)

    @property
    def unsure_since(self) -> int | None:
        """The block from which the chain may have jobs that this record lacks."""
        found = self._database.execute("SELECT unsure_since FROM sweep")
        return found[0]["unsure_since"] if found else None

    @unsure_since.setter
    def unsure_since(self, block: int | None) -> None:
        self._database.execute("UPDATE sweep SET unsure_since = ?", block)

    @property
    def cancelled(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM sweep WHERE cancelled"))

    def cancel(self) -> None:
        self._database.execute("UPDATE sweep SET cancelled = 1")

    def close(self) -> None:
        self._database.close()
