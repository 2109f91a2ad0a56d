"""Making room by removing the images that jobs brought. An image that the owner had is never touched."""

import logging
from collections.abc import Callable

from gpuyard_provider.journal import Journal
from gpuyard_provider.runtime.interface import Images

log = logging.getLogger(__name__)


def evict_images(images: Images, journal: Journal, needs_room: Callable[[], bool]) -> None:
    """The longest unused go first."""
    for image_id in journal.pulled_images():
        if not needs_room():
            return
        in_use = any(image_id in run.image_ids for run in journal.open_runs() if not run.ending)
        if not in_use and images.remove(image_id):
            journal.forget_image(image_id)
            log.info("Removed the image %s to make room.", image_id)
