"""Naming a folder for a result when the user has named none."""

from itertools import count
from pathlib import Path

from gpuyard import ResultError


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
