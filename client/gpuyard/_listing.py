"""A client's jobs, in brief."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from gpuyard._advice import StatsError
from gpuyard._outcome import JobStatus, status_of
from gpuyard._session import Session
from gpuyard_protocol.model.types import Task

_SEARCHED_JOBS = 2000


@dataclass(frozen=True)
class Listed:
    job: int
    name: str | None
    status: JobStatus
    reason: str | None
    image: str
    submitted_at: int


def list_jobs(session: Session, limit: int) -> list[Listed]:
    """The newest first."""
    names = _newest(session, limit)
    return [
        Listed(
            job=first.index,
            name=names[first.index],
            status=status_of(newest),
            reason=newest.reason.label if newest.reason else None,
            image=first.train_image,
            submitted_at=first.submitted_at,
        )
        for first, newest in _first_and_newest(session, names)
    ]


def live_tasks(session: Session) -> list[Task]:
    """The tasks that hold escrow, among the newest jobs."""
    jobs = session.history.newest(_SEARCHED_JOBS)
    return [newest for _, newest in _first_and_newest(session, jobs) if not newest.ended]


def _newest(session: Session, limit: int) -> dict[int, str | None]:
    """Each job's name. A stats service knows other machines' jobs, and our record the very newest."""
    names: dict[int, str | None] = {}
    with suppress(StatsError):
        for page in session.stats.tasks_of(session.account.address) if session.stats else ():
            names |= {task.job: task.name for task in page.tasks if task.job == task.task}
            if len(names) >= limit:
                break
    return dict(sorted((names | session.history.newest(limit)).items(), reverse=True)[:limit])


def _first_and_newest(session: Session, jobs: Iterable[int]) -> Iterator[tuple[Task, Task]]:
    """A job that a reorg took away is left out."""
    count = session.reader.task_count()
    for first in session.reader.tasks(job for job in jobs if job < count):
        if first.client == session.account.address and first.job == first.index:
            yield first, first if first.retry is None else session.reader.attempts(first.index)[-1]
