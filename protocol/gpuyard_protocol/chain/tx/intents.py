"""What a user asked to pay for, kept until they are told that it is done, so a rerun does not pay again."""

import hmac
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from gpuyard_protocol.chain.tx.journal import Step, TransactionJournal
from gpuyard_protocol.errors import Error

DAY = 86400


@dataclass(frozen=True)
class Intent:
    """`label` is equal for equal requests. `id` tells apart those that are made twice on purpose."""

    id: str
    label: str
    expires_at: float

    def step(self, name: str = "") -> Step:
        """Names one of its transactions."""
        return Step(self.id, name, self.label, self.expires_at)


class Intents:
    """An intent's sender holds its file lock. One that has steps and a free lock was cut off."""

    def __init__(self, journal: TransactionJournal, folder: Path, key: bytes) -> None:
        self._journal = journal
        self._folder = folder
        self._key = key

    @contextmanager
    def hold(self, request: bytes, kept_seconds: float) -> Iterator[Intent]:
        """One that was cut off while it made the same request, or else a new one. A clean exit ends it."""
        label = hmac.new(self._key, b"gpuyard intent " + request, "sha256").hexdigest()  # It has secrets.
        with self._journal.lock:
            cut_off = filter(self.is_abandoned, self._journal.intents(label))
            intent = Intent(next(cut_off, secrets.token_hex(8)), label, time.time() + kept_seconds)
            lock = self._lock(intent.id)
            lock.acquire()
        try:
            yield intent
            with suppress(Error):  # It is done, and nothing may hide that.
                self._journal.forget_intent(intent.id)
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def is_abandoned(self, intent: str) -> bool:
        """Hold the journal's lock, or this check could make another take its sender for alive."""
        lock = self._lock(intent)
        try:
            with lock.acquire(blocking=False):
                Path(lock.lock_file).unlink(missing_ok=True)
        except Timeout:
            return False
        return True

    def is_unwanted(self, family: str) -> bool:
        """Whether the transaction was signed for a sender who has gone. Hold the journal's lock."""
        intent = self._journal.intent_of(family)
        return intent is not None and self.is_abandoned(intent)

    def _lock(self, intent: str) -> FileLock:
        return FileLock(self._folder / f"{intent}.lock", thread_local=False)
