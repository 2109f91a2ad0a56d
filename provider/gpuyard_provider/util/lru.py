from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def keep_recent(kept: dict[K, V], key: K, value: V, most: int) -> None:
    """Puts it last, and drops the oldest beyond `most`. Threads may share `kept`."""
    kept.pop(key, None)
    kept[key] = value
    for old in list(kept)[:-most]:
        kept.pop(old, None)
