"""Noticing that a job waits in vain, as each provider that could take it has declined it."""

from gpuyard._session import Session
from gpuyard_protocol.model.types import ClusterMode, Reason, Task


def why_all_declined(session: Session, task: Task) -> str | None:
    """Their causes, or None if the waiting task still has somebody who might take it."""
    reader = session.reader
    declined = [attempt for attempt in reader.attempts(task.index) if attempt.reason is Reason.DECLINED]
    if not declined:
        return None
    submission = reader.submission(task)
    providers = set(submission.allowed_providers) or {
        cluster.provider
        for cluster in reader.class_clusters(submission.gpu_class)
        if cluster.mode is not ClusterMode.RETIRED
        and cluster.price <= task.terms.max_price
        and cluster.longest_task >= task.terms.time_limit
    }
    if providers - {attempt.provider for attempt in declined}:
        return None
    return ", ".join(dict.fromkeys(reader.ending(attempt).ending.cause or "no cause" for attempt in declined))
