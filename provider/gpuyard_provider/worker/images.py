"""The pull phase: checking that a run can go ahead here, and bringing its images."""

import threading
import time

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.images import LONGEST_REFERENCE, Image, Login, parse_image
from gpuyard_protocol.model.spec import Spec
from gpuyard_protocol.model.types import Reason
from gpuyard_protocol.model.units import format_size
from gpuyard_protocol.wire.reports import MAX_PINGED_IMAGES
from gpuyard_provider.host.networks import CLOSED, leads_inside
from gpuyard_provider.model.run import Run, RunError
from gpuyard_provider.model.runtime import ImageFacts
from gpuyard_provider.runtime.pull import pull_image
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.transfer.registry import open_repository
from gpuyard_provider.util.lru import keep_recent
from gpuyard_provider.worker.context import Workshop
from gpuyard_provider.worker.job_spec import Brief

FRAMEWORK_LABEL = "gpuyard.framework"


def image_named(name: str) -> Image:
    try:
        return parse_image(name).in_full()
    except InputError as error:
        raise RunError(Reason.JOB_FAILED, Cause.INVALID_IMAGE, str(error)) from None


def disk_needed(spec: Spec) -> int:
    return max(spec.disk, sum(one.size for one in (spec.code, spec.data) if one))


def check_fit(shop: Workshop, run: Run, brief: Brief) -> None:
    spec, limits = brief.spec, shop.machine.limits(run.size)
    disk = disk_needed(spec)
    for what, cause, wanted, has in (
        ("memory", Cause.TOO_LITTLE_MEMORY, spec.memory, limits.memory),
        ("disk", Cause.TOO_LITTLE_DISK, disk, limits.disk),
    ):
        if wanted > has and not shop.conductor:  # A fleet's policy asks that of each host.
            message = (
                f"the job needs {format_size(wanted)} of {what}, and this cluster has {format_size(has)}"
            )
            raise RunError(Reason.DECLINED, cause, message)
    if not (shop.serves_gateway or brief.sealed.manifest_url):
        raise RunError(
            Reason.DECLINED, Cause.NEEDS_BUCKET, "this provider has no gateway, and the job no bucket"
        )
    if not (shop.has_gateway or brief.sealed.manifest_url):
        raise gateway_unreachable()


def gateway_unreachable() -> RunError:
    """Not a decline, after which the job could never come back here."""
    message = "the provider's gateway cannot be reached, and the job has no bucket"
    return RunError(Reason.PROVIDER_FAILED, Cause.GATEWAY_UNREACHABLE, message)


def bring_images(shop: Workshop, run: Run, brief: Brief, files: RunFiles, stopping: threading.Event) -> None:
    images = dict.fromkeys(image_named(name) for name in (run.data_image, run.train_image) if name)
    for image in images:
        _check_registry(shop, image)
    found: list[ImageFacts] = []
    for image in images:
        login = brief.sealed.logins.get(image.registry)
        if (facts := _bring(shop, run, image, login, files, stopping)) is None:
            return
        found.append(facts)
        if _check_access(shop, run, image, login, facts):
            keep_recent(shop.recent_images, str(image)[:LONGEST_REFERENCE], facts.id, MAX_PINGED_IMAGES)
        framework = facts.labels.get(FRAMEWORK_LABEL, "").replace("\0", "")[:128] or None
        shop.journal.change(run.key, framework=framework, image_ids=tuple(one.id for one in found))


def _check_access(shop: Workshop, run: Run, image: Image, login: Login | None, facts: ImageFacts) -> bool:
    """Returns whether the image is public.

    An engine may serve a digest from its own store, whoever asks. So a client that wants what another one's
    login brought here must be able to get it from the registry too.
    """
    clients = shop.journal.clients_of_private_image(facts.id)
    if clients and run.client not in clients:
        with open_repository(shop.jobs, image, login) as repository:
            repository.document("manifests", image.version)
    if login:
        shop.journal.note_private_image(facts.id, run.client)
    return not (login or clients)


def _check_registry(shop: Workshop, image: Image) -> None:
    """The engine pulls from the host's own place in the network, outside any firewall of ours."""
    if shop.jobs.network != "trusted" and leads_inside(image.registry, shop.jobs.allow_networks):
        message = f"the registry {image.registry} {CLOSED}"
        raise RunError(Reason.DECLINED, Cause.REGISTRY_NOT_ALLOWED, message)


def _bring(
    shop: Workshop, run: Run, image: Image, login: Login | None, files: RunFiles, stopping: threading.Event
) -> ImageFacts | None:
    """None if the run is stopping."""
    store, largest = shop.runtime.images, shop.machine.host_disk

    def check_size(moved: int) -> None:
        if moved > largest:
            raise RunError(
                Reason.JOB_FAILED, Cause.IMAGE_TOO_LARGE, f"{image} is over {format_size(largest)}"
            )
        if shop.caretaker.disk_is_full():
            raise RunError(Reason.PROVIDER_FAILED, Cause.HOST_DISK_FULL, "the provider's disk is full")

    cached = store.describe(image)
    there_before = {cached.id} if cached and image.is_pinned else store.ids()
    try:
        pull_image(store, image, files.say, stopping, check_size, login)
    finally:
        if facts := (cached if cached and image.is_pinned else store.describe(image)):
            shop.journal.note_image(facts.id, time.time(), pulled=facts.id not in there_before)
            if login and facts.id not in there_before:
                shop.journal.note_private_image(facts.id, run.client)
    if stopping.is_set():
        return None
    if facts is None:
        raise RunError(
            Reason.PROVIDER_FAILED, Cause.PULL_FAILED, f"the engine does not have {image} after its pull"
        )
    return facts
