"""Whose jobs, and which images, the owner will run."""

from fnmatch import fnmatchcase

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.images import parse_image
from gpuyard_protocol.model.types import Task
from gpuyard_provider.config import JobsConfig


def has_filters(jobs: JobsConfig) -> bool:
    return any((jobs.allow_clients, jobs.deny_clients, jobs.allow_images, jobs.deny_images))


def refusal(task: Task, jobs: JobsConfig) -> Cause | None:
    """The cause with which to decline the task, if any. A denial wins."""
    if task.client in jobs.deny_clients or (jobs.allow_clients and task.client not in jobs.allow_clients):
        return Cause.CLIENT_NOT_ALLOWED
    for name in filter(None, (task.data_image, task.train_image)):
        if _matches(name, jobs.deny_images) or (jobs.allow_images and not _matches(name, jobs.allow_images)):
            return Cause.IMAGE_NOT_ALLOWED
    return None


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    if not patterns:
        return False
    try:
        image = parse_image(name).in_full()
    except InputError:
        return False
    return any(fnmatchcase(text, pattern) for text in (image.repository, str(image)) for pattern in patterns)
