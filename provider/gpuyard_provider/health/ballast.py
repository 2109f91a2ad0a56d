from contextlib import suppress
from pathlib import Path

_SIZE = 16 * 2**20


class Ballast:
    """Disk that is held back and freed when the rest is gone, so that the journals can still be written."""

    def __init__(self, state: Path) -> None:
        self._path = state / "ballast"

    def hold(self) -> None:
        if not self._path.exists():
            with suppress(OSError):
                self._path.write_bytes(bytes(_SIZE))

    def drop(self) -> None:
        self._path.unlink(missing_ok=True)
