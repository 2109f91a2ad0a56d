"""A client's jobs, in brief."""

from dataclasses import dataclass

from gpuyard._io.history import UNREAD
from gpuyard._session import Session
from gpuyard._track.discovery import find_jobs, is_own_job, read_names
from gpuyard._track.outcome import JobStatus, status_of
from gpuyard._track.specs import SpecReader
from gpuyard_protocol.model.types import Task

_SEARCHED_JOBS = 2000


@dataclass(frozen=True, kw_only=True)
class JobSummary:
    """A job in a list. `submitted_at` is a Unix time."""

    job: int
    name: str | None
    status: JobStatus
    reason: str | None
    image: str
    submitted_at: int


def list_jobs(session: Session, specs: SpecReader, limit: int) -> list[JobSummary]:
    """The newest first."""
    names, jobs = _newest(session, limit)
    if read := read_names(session, specs, [first for first, _ in jobs if names[first.index] == UNREAD]):
        session.history.add(read)
    names |= read
    return [
        JobSummary(
            job=first.index,
            name=names[first.index] or None,
            status=status_of(newest),
            reason=newest.reason.label if newest.reason else None,
            image=first.train_image,
            submitted_at=first.submitted_at,
        )
        for first, newest in jobs
    ]


def live_tasks(session: Session) -> list[Task]:
    """The tasks that hold escrow, among the newest jobs."""
    return [newest for _, newest in _newest(session, _SEARCHED_JOBS)[1] if not newest.ended]


def _newest(session: Session, limit: int) -> tuple[dict[int, str | None], list[tuple[Task, Task]]]:
    """Each job's name, and its first and newest task. A job that a reorg took away is left out."""
    reader, count = session.reader, find_jobs(session)
    names = session.history.newest(limit)
    firsts = [task for task in reader.tasks(job for job in names if job < count) if is_own_job(session, task)]
    newest = {first.job: first for first in firsts}
    while retries := [task.retry for task in newest.values() if task.retry is not None]:
        newest |= {task.job: task for task in reader.tasks(retries)}
    return names, [(first, newest[first.job]) for first in firsts]
