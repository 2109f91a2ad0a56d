"""Making room by removing what jobs have left. An image that the owner had is never touched."""

import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from gpuyard_protocol.model.units import parse_duration
from gpuyard_provider.context import Provider
from gpuyard_provider.model.runtime import Images
from gpuyard_provider.storage.journal import Journal
from gpuyard_provider.storage.retention import retention_of, unpromised
from gpuyard_provider.storage.run_files import RunFiles

log = logging.getLogger(__name__)

_IN_USE_SECONDS = 60
_SURPLUS_SECONDS = 3600


def evict_images(images: Images, journal: Journal, needs_room: Callable[[], bool]) -> None:
    """The longest unused go first."""
    for image_id in journal.pulled_images():
        if not needs_room():
            return
        in_use = any(image_id in run.image_ids for run in journal.open_runs() if not run.ending)
        if not in_use and images.remove(image_id):
            journal.forget_image(image_id)
            log.info("Removed the image %s to make room.", image_id)


def evict_expired(provider: Provider) -> None:
    keep = parse_duration(provider.config.jobs.keep_results)
    provider.cache.evict(keep)
    for key in provider.journal.closed_before(time.time() - keep):
        RunFiles.of(provider.state, key).remove()
        provider.journal.forget(key)


def evict_for_room(provider: Provider, needs_room: Callable[[], bool]) -> None:
    """Never what a client was promised. If that fills the disk, the clusters pause."""
    state = provider.state
    per_client = retention_of(provider.config.jobs, state).keep_bytes_per_client

    def is_half_full() -> bool:
        return (disk := shutil.disk_usage(state)).free < disk.total // 2

    if needs_room():
        provider.cache.evict(_IN_USE_SECONDS, needs_room)
        evict_results(state, provider.journal, per_client, needs_room)
    # Well before the disk is low, so that one client's surplus does not take the room of others' jobs.
    evict_results(state, provider.journal, per_client, is_half_full, older_than=_SURPLUS_SECONDS)


def evict_results(
    state: Path, journal: Journal, per_client: int, needs_room: Callable[[], bool], older_than: float = 0
) -> None:
    """Of what is past its client's size, the oldest goes first."""
    if not needs_room():
        return
    old = set(journal.closed_before(time.time() - older_than))
    for one in unpromised(state, journal, per_client):
        if one.key in old and needs_room():
            task = journal.run(one.key).task
            log.warning(
                "Removed the files of task %d early, as its client is over jobs.keep_per_client.", task
            )
            RunFiles.of(state, one.key).remove()
            journal.forget(one.key)
