"""Telling a program's text from its control characters and escape sequences."""

import re

# A CSI sequence, a string such as a title, or a short one.
_SEQUENCE = (
    r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]"
    r"|\x1b[\]PX^_][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"
    r"|\x1b[ -/]{0,4}[0-Z\\`-~]"
)
_CONTROL = re.compile(rf"({_SEQUENCE}|[\x07\x08\t\n\r])")
_UNFINISHED = re.compile(r"\x1b(\[[0-?]{0,64}[ -/]{0,4}|[\]PX^_][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,4})\Z")
_LONGEST = 2100


class Splitter:
    """A sequence may be cut between two pieces of a log."""

    def __init__(self) -> None:
        self._held = ""

    def split(self, piece: str) -> list[str]:
        """Text at the even places, which may be empty, and one control at each odd place."""
        text = self._held + piece
        unfinished = _UNFINISHED.search(text, max(len(text) - _LONGEST, 0))
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return _CONTROL.split(text[:cut])
