"""The pull phase: reading a run's spec, and bringing its images."""

import threading
import time

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.images import LONGEST_REFERENCE, Image, parse_image
from gpuyard_protocol.model.spec import NewerSpecError, decode_spec
from gpuyard_protocol.model.types import Reason
from gpuyard_protocol.model.units import format_size
from gpuyard_provider.host.networks import leads_inside
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runs import Run, RunError
from gpuyard_provider.runtime.interface import ImageFacts
from gpuyard_provider.work.pulling import pull_image
from gpuyard_provider.work.workshop import Workshop

FRAMEWORK_LABEL = "gpuyard.framework"


def image_named(name: str) -> Image:
    try:
        return parse_image(name).in_full()
    except InputError as error:
        raise RunError(Reason.JOB_FAILED, "invalid_image", str(error)) from None


def prepare(shop: Workshop, run: Run, files: RunFiles, stopping: threading.Event) -> None:
    images = dict.fromkeys(image_named(name) for name in (run.data_image, run.train_image) if name)
    encoded = shop.specs.of(run)
    _check_spec(encoded)
    for image in images:
        _check_registry(shop, image)
    found: list[ImageFacts] = []
    for image in images:
        if (facts := _bring(shop, image, files, stopping)) is None:
            return
        found.append(facts)
        shop.note_image(str(image)[:LONGEST_REFERENCE], facts.id)
        framework = facts.labels.get(FRAMEWORK_LABEL, "").replace("\0", "")[:128] or None
        ids = tuple(one.id for one in found)
        shop.journal.change(run.key, spec=encoded.decode(), framework=framework, image_ids=ids)


def _check_spec(encoded: bytes) -> None:
    try:
        decode_spec(encoded)
    except NewerSpecError as error:
        raise RunError(Reason.DECLINED, "spec_too_new", str(error)) from None
    except InputError as error:
        raise RunError(Reason.JOB_FAILED, "invalid_spec", str(error)) from None


def _check_registry(shop: Workshop, image: Image) -> None:
    """The engine pulls from the host's own place in the network, outside any firewall of ours."""
    if shop.jobs.network != "trusted" and leads_inside(image.registry, shop.jobs.allow_networks):
        message = f"the registry {image.registry} is in a network that this provider keeps closed"
        raise RunError(Reason.DECLINED, "registry_not_allowed", message)


def _bring(shop: Workshop, image: Image, files: RunFiles, stopping: threading.Event) -> ImageFacts | None:
    """None if the run is stopping."""
    store, largest = shop.runtime.images, shop.machine.limits(len(shop.machine.devices)).disk

    def check_size(moved: int) -> None:
        if moved > largest:
            raise RunError(Reason.JOB_FAILED, "image_too_large", f"{image} is over {format_size(largest)}")
        if shop.caretaker.disk_is_full():
            raise RunError(Reason.PROVIDER_FAILED, "host_disk_full", "the provider's disk is full")

    cached = store.describe(image)
    there_before = {cached.id} if cached and image.is_pinned else store.ids()
    try:
        pull_image(store, image, files.say, stopping, check_size)
    finally:
        if facts := (cached if cached and image.is_pinned else store.describe(image)):
            shop.journal.note_image(facts.id, time.time(), pulled=facts.id not in there_before)
    if stopping.is_set():
        return None
    if facts is None:
        raise RunError(
            Reason.PROVIDER_FAILED, "pull_failed", f"the engine does not have {image} after its pull"
        )
    return facts
