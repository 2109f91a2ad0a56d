"""Reading a job's settings, so that each error knows which one is at fault."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from gpuyard_protocol.errors import InputError

T = TypeVar("T")


@contextmanager
def about(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.setting = error.setting or key
        raise


class Settings:
    """A setting that is None is not set."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.get = given.get

    def parsed(self, key: str, parse: Callable[[Any], T]) -> T | None:
        with about(key):
            return None if (value := self.get(key)) is None else parse(value)

    def text(self, key: str, parse: Callable[[str], T]) -> T | None:
        with about(key):
            if not isinstance(self.get(key), str | None):
                raise InputError(f"`{key}` must be text.")
        return self.parsed(key, parse)

    def place(self, key: str) -> str | None:
        """A path or a URL."""
        value = self.get(key)
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        with about(key):
            if value is not None and not (isinstance(value, str) and value and "\0" not in value):
                raise InputError(f"`{key}` must be a path.")
        return value

    def several(self, key: str) -> list[str]:
        value = self.get(key) or []
        values = [value] if isinstance(value, str) else value
        with about(key):
            if not (isinstance(values, list | tuple) and all(isinstance(one, str) for one in values)):
                raise InputError(f"`{key}` must be a list of text.")
        return list(values)

    def count(self, key: str, allowed: range, default: int) -> int:
        value = default if self.get(key) is None else self.get(key)
        with about(key):
            if type(value) is not int or value not in allowed:
                raise InputError(f"`{key}` must be a whole number from {allowed[0]} to {allowed[-1]}.")
        return value

    def flag(self, key: str) -> bool:
        with about(key):
            if not isinstance(self.get(key), bool | None):
                raise InputError(f"`{key}` must be true or false.")
        return bool(self.get(key))
