"""A client's jobs, in brief."""

from dataclasses import dataclass

from gpuyard._outcome import JobStatus, status_of
from gpuyard._session import Session


@dataclass(frozen=True)
class Listed:
    job: int
    name: str | None
    status: JobStatus
    reason: str | None
    image: str
    submitted_at: int


def list_jobs(session: Session, limit: int) -> list[Listed]:
    """The newest first. A job that a reorg took away is left out."""
    names, count = session.history.newest(limit), session.reader.task_count()
    return [
        Listed(
            job=task.index,
            name=names[task.index],
            status=status_of(task),
            reason=task.reason.label if task.reason else None,
            image=task.train_image,
            submitted_at=task.submitted_at,
        )
        for task in session.reader.tasks(job for job in names if job < count)
        if task.client == session.account.address
    ]
