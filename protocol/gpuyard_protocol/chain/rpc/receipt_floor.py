"""The block of our own last receipt. Nodes give receipts before their reads have that block."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# No node in service lags this long, so an older receipt costs no further requests.
FRESH_SECONDS = 90


@dataclass(frozen=True, order=True)
class Floor:
    block: int
    transaction: str
    chain: str

    @property
    def file_name(self) -> str:
        return f"{self.block}_{self.transaction}_{self.chain}"


class Floors:
    """Each is the name of an empty file, which the next command finds. If none can be made, we go on."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "receipts"
        self._own: dict[Floor, float] = {}
        self._dropped: set[Floor] = set()

    def move_to(self, state: Path) -> None:
        self._own, self._folder = self._all(), state / "receipts"

    def fresh(self) -> list[Floor]:
        """Those of all chains."""
        now = time.time()
        return [
            floor
            for floor, seen_at in self._all().items()
            if abs(now - seen_at) < FRESH_SECONDS and floor not in self._dropped
        ]

    def add(self, new: Floor) -> None:
        fresh = self.fresh()
        kept = [known for known in fresh if known.chain != new.chain or known >= new]
        self._own = {known: at for known, at in self._own.items() if known in kept} | {new: time.time()}
        self._dropped.discard(new)
        with suppress(OSError):
            self._folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._folder.mkdir(exist_ok=True)
            (self._folder / new.file_name).touch()
            for known, seen_at in self._stored().items():
                if (known.chain == new.chain and known < new) or time.time() - seen_at > FRESH_SECONDS:
                    (self._folder / known.file_name).unlink(missing_ok=True)

    def drop(self, floor: Floor) -> None:
        """For a receipt that a reorg has undone."""
        self._dropped.add(floor)
        with suppress(OSError):
            (self._folder / floor.file_name).unlink()

    def _all(self) -> dict[Floor, float]:
        return self._stored() | self._own

    def _stored(self) -> dict[Floor, float]:
        found = {}
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(ValueError, OSError):
                    block, transaction, chain = entry.name.split("_")
                    seen_at = time.time()  # If it has just given way to a newer one, it still counts.
                    with suppress(FileNotFoundError):
                        seen_at = entry.stat().st_mtime
                    found[Floor(int(block), transaction, chain)] = seen_at
        return found
