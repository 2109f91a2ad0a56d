"""Until when a provider keeps a task's log, result and checkpoint."""

from contextlib import closing, suppress

from gpuyard._io.gateway import open_gateway
from gpuyard._session import Session
from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.types import Task
from gpuyard_protocol.wire.gateway import Kept

_TIMEOUT = 2


def kept(session: Session, task: Task) -> Kept | None:
    """None if the task has not ended, or its provider does not say. Never raises."""
    with suppress(Error):
        if task.ended and task.provider and task.client == session.account.address:
            with closing(open_gateway(session, task, _TIMEOUT)) as gateway:
                return gateway.kept()
    return None


def kept_until(session: Session, task: Task) -> int | None:
    """A Unix time. None if no time is promised, or none is known."""
    return found.until if (found := kept(session, task)) else None
