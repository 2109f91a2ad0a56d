"""Noticing that a job waits in vain, as each provider that could take it has declined it."""

from gpuyard._session import Session
from gpuyard_protocol.model.types import ClusterMode, Reason, Task


def why_all_declined(session: Session, task: Task) -> str | None:
    """Their causes, or None if the waiting task still has somebody who might take it."""
    reader = session.reader
    declined = [one for one in reader.attempts(task.index) if one.reason is Reason.DECLINED]
    if not declined:
        return None
    submission = reader.submission(task)
    hopes = set(submission.allowed_providers) or {
        cluster.provider
        for cluster in reader.class_clusters(submission.gpu_class)
        if cluster.mode is not ClusterMode.RETIRED
        and cluster.price <= task.terms.max_price
        and cluster.longest_task >= task.terms.time_limit
    }
    if hopes - {one.provider for one in declined}:
        return None
    return ", ".join(dict.fromkeys(reader.ending(one).ending.cause or "no cause" for one in declined))
