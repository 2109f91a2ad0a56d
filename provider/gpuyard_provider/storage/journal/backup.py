"""A second copy of what the journal cannot do without, in a plain file for each run and table."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Backup:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, name: str, content: bytes) -> None:
        """A copy that cannot be written is removed, as an old one could have a container run twice."""
        path, draft = self._folder / f"{name}.json", self._folder / f"{name}.draft"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(content)
            draft.replace(path)
        except OSError as error:
            log.warning("The journal's backup lacks %s: %s.", name, error.strerror)
            self.remove(name)

    def remove(self, name: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)

    def read(self, pattern: str, kind: TypeAdapter[T]) -> Iterator[T]:
        for path in self._folder.glob(f"{pattern}.json"):
            try:
                yield kind.validate_json(path.read_bytes())
            except ValidationError:
                log.warning("%s is damaged too, and is left out.", path)
