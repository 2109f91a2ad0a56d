"""A pull that can be walked away from. The engine gives a pull no deadline of its own."""

import threading
import time

from gpuyard_protocol.model.images import Image
from gpuyard_protocol.model.types import Reason
from gpuyard_provider.background import finishes_within, in_background
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runs import RunError
from gpuyard_provider.runtime.interface import Runtime

STALL_SECONDS = 300
PROGRESS_SECONDS = 10


def pull_image(runtime: Runtime, image: Image, files: RunFiles, stopping: threading.Event) -> None:
    """A slow pull goes on and shows its progress. Returns early if the run is stopping."""
    abandoned = threading.Event()
    moved, heard_at = 0, time.monotonic()

    def pull() -> None:
        nonlocal moved, heard_at
        for total in runtime.pull(image):
            moved, heard_at = total, time.monotonic()
            if abandoned.is_set():
                return

    if stopping.is_set():
        return
    files.say(f"pulling {image}")
    pulling, told_at = in_background(pull, f"pull {image}"), heard_at
    try:
        while not finishes_within(pulling, 0.2):
            now = time.monotonic()
            if stopping.is_set():
                return
            if now - heard_at > STALL_SECONDS:
                raise RunError(Reason.PROVIDER_FAILED, "pull_stalled", f"the pull of {image} has stalled")
            if now - told_at > PROGRESS_SECONDS:
                files.say(f"pulled {moved // 2**20} MB so far")
                told_at = now
        pulling.result()
    finally:
        abandoned.set()
