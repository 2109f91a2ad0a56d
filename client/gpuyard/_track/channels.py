"""Which ways lead to a task's files."""

from collections.abc import Callable

from gpuyard._io.bucket import BucketChannel
from gpuyard._io.channel import Channel
from gpuyard._io.gateway import open_gateway
from gpuyard._request.sources import parse_bucket_path
from gpuyard._session import Session
from gpuyard_protocol.errors import GatewayError
from gpuyard_protocol.model.types import Task
from gpuyard_protocol.wire.sealing import unseal

BUCKET_BINDING = b"bucket"
Opener = Callable[[], Channel]


class NoChannelError(GatewayError):
    """The provider has no gateway, and the job no bucket."""


def check_client(session: Session, task: Task) -> None:
    if task.client != session.account.address:
        raise GatewayError(f"Job {task.job} is open only to the account that submitted it, {task.client}.")


def channels_of(session: Session, task: Task) -> list[Opener]:
    """The gateway first, as it is quicker, and a bucket's traffic costs money."""
    check_client(session, task)
    openers: list[Opener] = []
    profile = session.reader.profile(task.provider) if task.provider else None
    if profile and profile.gateway_url:
        openers.append(lambda: open_gateway(session, task))
    if sealed := session.spec(task).bucket:
        folder = parse_bucket_path(unseal(sealed, session.account, BUCKET_BINDING).decode())
        openers.append(lambda: BucketChannel(session.s3, folder, task.attempt))
    if not openers:
        raise NoChannelError(
            f"The provider {task.provider} has no gateway, so it serves no log and no result."
        )
    return openers
