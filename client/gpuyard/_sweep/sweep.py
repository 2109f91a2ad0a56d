"""A sweep's jobs: where they stand, their results, and making sure which there are."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuyard._job import Job
from gpuyard._session import Session
from gpuyard._sweep.state import Entry, Record
from gpuyard._track.expiry import Enforcer
from gpuyard._track.outcome import Outcome, outcome_of
from gpuyard_protocol.chain.contract.calls import Call
from gpuyard_protocol.errors import GatewayError, InputError, NotFoundError, ResultError
from gpuyard_protocol.model.events import TaskSubmitted
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.model.types import Task
from gpuyard_protocol.wire.archive import EMPTY_DIGEST

log = logging.getLogger("gpuyard")


@dataclass(frozen=True)
class Standing:
    entry: Entry
    outcome: Outcome | None

    @property
    def status(self) -> str:
        return self.outcome.status if self.outcome else "unsubmitted"

    @property
    def is_live(self) -> bool:
        return self.outcome is not None and self.outcome.reason is None

    def folder(self, output: Path) -> Path:
        return output / f"row-{self.entry.number:03}"


class Sweep:
    def __init__(self, session: Session, name: str, *, create: bool = False) -> None:
        if not (create or Record.path(session, name).exists()):
            raise NotFoundError(
                f"{quote(name)} is not a job's number, nor a sweep that was run from this machine."
            )
        self.name = name
        self.record = Record(session, name)
        self._session = session
        self._enforcer = Enforcer(session)
        self._newest: dict[int, Task] = {}
        self._ended: dict[int, Outcome] = {}

    def standings(self) -> list[Standing]:
        entries, reader = self.record.entries(), self._session.reader
        live = [one.job for one in entries if one.job is not None and one.job not in self._ended]
        for task in reader.tasks(self._newest[job].index if job in self._newest else job for job in live):
            self._newest[task.job] = task = task if task.retry is None else reader.attempts(task.job)[-1]
            if task.ended:
                self._ended[task.job] = Job(self._session, task.job).status()
        return [Standing(one, None if one.job is None else self._outcome(one.job)) for one in entries]

    def look_after(self) -> None:
        """Sends inputs and enforces deadlines, as `wait` does for one job."""
        for task in self._newest.values():
            self._session.courier.adopt(task)
        self._enforcer.enforce(*self._newest.values())

    def make_sure(self) -> None:
        """Finds the jobs of a batch whose submit was cut off. Hold the record's lock."""
        since, facts, session = self.record.unsure_since, self.record.facts, self._session
        if since is None or facts is None:
            return
        # Once a later transaction of this key is mined, that batch has been mined, or never can be.
        last = session.sender.transact(Call(session.account.address)).block_number
        for found in session.reader.logs(range(since, last + 1), [TaskSubmitted]):
            event = found.event
            if isinstance(event, TaskSubmitted) and event.client == session.account.address:
                with suppress(InputError):
                    spec = session.spec(session.reader.task(event.task))
                    token, _, key = (spec.tag or "").partition("-")
                    if token == facts.token:
                        self.record.note_job(key, event.task)
                        session.history.add({event.task: spec.name})
        self.record.unsure_since = None

    def cancel(self) -> None:
        self.record.cancel()
        with self.record.lock:  # A process that runs the sweep sees the mark, and leaves.
            self.make_sure()
        # The queued ones first, or each would take the cluster that another cancel has just freed.
        live = [one.outcome for one in self.standings() if one.outcome and one.is_live]
        for outcome in sorted(live, key=lambda one: one.status != "queued"):
            Job(self._session, outcome.job).cancel()

    def fetch(self, standings: Iterable[Standing], output: Path) -> list[Standing]:
        """Returns those that could not be fetched. A row's folder appears only when it is whole."""
        failed = []
        for one in standings:
            if one.outcome and one.outcome.result_digest and not one.folder(output).exists():
                draft = output / f".{one.folder(output).name}"
                try:
                    draft.mkdir(parents=True, exist_ok=True)
                    if one.outcome.result_digest != EMPTY_DIGEST:
                        Job(self._session, one.outcome.job).fetch(draft)
                    draft.rename(one.folder(output))
                except (GatewayError, ResultError) as error:
                    log.warning("Row %d: %s", one.entry.number, error)
                    failed.append(one)
        return failed

    def close(self) -> None:
        self.record.close()

    def _outcome(self, job: int) -> Outcome:
        return self._ended.get(job) or outcome_of(self._newest[job], [])
