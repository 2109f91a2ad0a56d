"""The names under which runs are counted. Anyone can choose them, so each is cut down to a plain word."""

import re
import unicodedata
from functools import lru_cache

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.images import parse_image

UNKNOWN = "unknown"
LONGEST_NAME = 64


@lru_cache(maxsize=4096)
def normalise(text: str | None) -> str | None:
    """None if nothing is left, so that the next source of a name gets its turn."""
    folded = unicodedata.normalize("NFKC", text or "").casefold()
    word = re.sub(r"[^a-z0-9._+]+", "-", folded).lstrip("-._+")
    return word[:LONGEST_NAME].rstrip("-._") or None


@lru_cache(maxsize=4096)
def image_name(reference: str) -> str:
    try:
        return normalise(parse_image(reference).repository.rpartition("/")[2]) or UNKNOWN
    except InputError:
        return UNKNOWN
