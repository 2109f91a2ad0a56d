"""The daemon's own requests to a registry, which obey the network policy."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.images import Image, Login
from gpuyard_protocol.model.types import Reason
from gpuyard_protocol.wire.registry import NoSuchImageError, RegistryDownError, Repository
from gpuyard_provider.config import JobsConfig
from gpuyard_provider.model.run import RunError
from gpuyard_provider.transfer.http import HttpClient


@contextmanager
def open_repository(jobs: JobsConfig, image: Image, login: Login | None) -> Iterator[Repository]:
    """The registry's failures leave as a RunError."""
    try:
        with closing(HttpClient(jobs, threading.Event())) as http:
            yield Repository(http.client, image, login)
    except NoSuchImageError as error:
        raise RunError(Reason.JOB_FAILED, Cause.IMAGE_NOT_FOUND, str(error)) from None
    except RegistryDownError as error:
        raise RunError(Reason.PROVIDER_FAILED, Cause.PULL_FAILED, str(error)) from None
