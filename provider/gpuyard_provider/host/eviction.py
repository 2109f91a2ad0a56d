"""Making room by removing what jobs have left. An image that the owner had is never touched."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from gpuyard_protocol.model.units import parse_duration
from gpuyard_provider.journal import Journal
from gpuyard_provider.provider import Provider
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runtime.interface import Images

log = logging.getLogger(__name__)

ALWAYS_KEPT_SECONDS = 3600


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
    if needs_room():
        provider.cache.evict(ALWAYS_KEPT_SECONDS, needs_room)
        evict_results(provider.state, provider.journal, needs_room)


def evict_results(state: Path, journal: Journal, needs_room: Callable[[], bool]) -> None:
    """The client who keeps the most loses its oldest, so that nobody can fill the disk at others' cost."""
    if not needs_room():
        return
    kept: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for key in journal.closed_before(time.time() - ALWAYS_KEPT_SECONDS):
        kept[journal.run(key).client].append((RunFiles.of(state, key).size(), key))
    while kept and needs_room():
        client = max(kept, key=lambda client: sum(size for size, _ in kept[client]))
        _, key = kept[client].pop(0)
        log.warning("Removed the log and result of task %d early, to make room.", journal.run(key).task)
        RunFiles.of(state, key).remove()
        journal.forget(key)
        if not kept[client]:
            del kept[client]
