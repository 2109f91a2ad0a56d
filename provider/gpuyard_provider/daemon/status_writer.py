"""Gathers the daemon's state for `provider status` and for the metrics."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuyard_provider.context import Provider
from gpuyard_provider.daemon.executor import Crew
from gpuyard_provider.daemon.reconciler import Reconciler
from gpuyard_provider.fleet.controller import Conductor
from gpuyard_provider.health.monitor import Caretaker
from gpuyard_provider.market.watcher import Watcher
from gpuyard_provider.status.fleet import FleetRecords
from gpuyard_provider.status.host import cluster_notes, fleet_record, member_record, run_records
from gpuyard_provider.status.records import Record, Snapshot

BOARD_SECONDS = 2
_MAX_DECISIONS = 20


class _Decisions(logging.Handler):
    """What the daemon logs about a task or a cluster is what it decided."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.recent: deque[Record] = deque(maxlen=_MAX_DECISIONS)
        self._began_at = time.time()

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "task") or hasattr(record, "cluster"):
            at = round(record.created - self._began_at, 1)
            self.recent.appendleft(Record(kind="decision", fields={"at_s": at}, reason=record.getMessage()))


class Board:
    def __init__(
        self,
        provider: Provider,
        reconciler: Reconciler,
        watcher: Watcher,
        caretaker: Caretaker,
        crew: Crew,
        conductor: Conductor | None,
    ) -> None:
        self.provider = provider
        self.reconciler = reconciler
        self.watcher = watcher
        self.caretaker = caretaker
        self.crew = crew
        self._conductor = conductor
        self._term = provider.journal.count_start()
        self._decisions = _Decisions()
        self._pid: int | None = os.getpid()
        self._writing = threading.Lock()

    @contextmanager
    def recording(self) -> Iterator[None]:
        logger = logging.getLogger("gpuyard_provider")
        logger.addHandler(self._decisions)
        try:
            yield
        finally:
            logger.removeHandler(self._decisions)
            self._pid = None
            self.write()

    def write(self) -> None:
        with self._writing, suppress(OSError):  # The disk check says if it is full.
            snapshot = Snapshot(
                pid=self._pid,
                written_at=time.time(),
                is_one_host=not self._conductor,
                records=list(self._records()),
            )
            snapshot.write(self.provider.files.status(self.provider.config))

    def _records(self) -> Iterator[Record]:
        seen, applied, caretaker = self.reconciler.seen, self.reconciler.settled_at, self.caretaker
        if self._conductor:
            yield from FleetRecords(self._conductor, seen, self._term, applied)
        else:
            busy = caretaker.busyness.why is not None
            yield fleet_record(seen, self._term, applied, busy)
            yield member_record(seen, applied, caretaker.load, busy, caretaker.engine.folder)
            for run in seen.runs:
                yield from run_records(run, self.provider.machine)
        yield from self._decisions.recent.copy()
        yield from cluster_notes(seen)
        for finding in caretaker.health.findings:
            if not finding.ok:
                yield Record(kind="note", fields={"check": finding.check}, reason=finding.detail)
