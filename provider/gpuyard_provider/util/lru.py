"""A dictionary that keeps only its newest entries."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def keep_recent(kept: dict[K, V], key: K, value: V, max_size: int) -> None:
    """Puts it last, and drops the oldest beyond `max_size`. Threads may share `kept`."""
    kept.pop(key, None)
    kept[key] = value
    for old in list(kept)[:-max_size]:
        kept.pop(old, None)
