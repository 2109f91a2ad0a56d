"""Noting on an error which setting is at fault, so that a job file can name its line."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuyard_protocol.errors import InputError


@contextmanager
def about(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.setting = error.setting or key
        raise
