"""Keeping each fetched result in a folder of its own."""

import hashlib
import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from gpuyard_protocol.errors import ResultError
from gpuyard_protocol.settings.config import state_folder
from gpuyard_protocol.wire.archive import by_name, reading

PART_PREFIX = ".gpuyard-"


def names_in(folder: Path) -> set[str]:
    """Less what a broken fetch has left."""
    return {path.name for path in folder.iterdir() if not path.name.startswith(PART_PREFIX)}


def new_folder(wanted: Path) -> Path:
    """Makes `wanted`, or if that name is taken, `wanted-2` and so on."""
    for number in count(1):
        folder = wanted if number == 1 else wanted.with_name(f"{wanted.name}-{number}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise ResultError(f"Cannot make {folder}: {error.strerror}.") from None
    return folder


def check_destination(folder: Path, archive: Path, digest: str) -> int:
    """Returns how many names at the folder's top are not the archive's. Raises if it is another result's."""
    if not (names := names_in(folder)):
        return 0
    if any(_mark(folder, name).exists() and _mark(folder, name).read_text() != digest for name in names):
        raise ResultError(f"{folder} holds another result or checkpoint. Fetch into another folder.")
    with reading(archive) as (_, members):
        return len(names - {top for member in members for top in by_name(member.name)[:1]})


def note_destination(folder: Path, digest: str) -> None:
    """Outside the folder, which holds the result alone. The mark lapses when the file that it names goes."""
    with suppress(OSError):  # A fetch needs no home that it can write to.
        if names := names_in(folder):
            (mark := _mark(folder, min(names))).parent.mkdir(parents=True, exist_ok=True)
            mark.write_text(digest)


def _mark(folder: Path, name: str) -> Path:
    return state_folder() / "fetched" / hashlib.sha256(os.fsencode(folder.resolve() / name)).hexdigest()
