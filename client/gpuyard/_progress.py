"""How the SDK tells whoever draws progress bars about a transfer."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def no_progress(_label: str, _total: int | None) -> Iterator[Advance]:
    yield _ignore


def _ignore(_size: int) -> None:
    pass
