"""Making other people's text safe to show, and helping with ours."""

import difflib
import re
from collections.abc import Iterable

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LONGEST_QUOTE = 60


def printable(text: str) -> str:
    """Spells out the characters that could steer a terminal. Tabs and line feeds stay."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def quote(text: object) -> str:
    """A short, one-line rendering of what the user gave, for an error message."""
    shown = str(text)
    return repr(shown if len(shown) <= _LONGEST_QUOTE else shown[:_LONGEST_QUOTE] + "…")


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence, with a space before it, that names the nearest known words. Empty if none is near."""
    nearest = difflib.get_close_matches(given[:_LONGEST_QUOTE].lower(), list(known), n=3, cutoff=0.55)
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""
