"""A job's `include`: patterns, as in .gitignore, for what to send although it would be left out."""

from collections.abc import Sequence

from gpuyard._files.patterns import parse_pattern, parse_patterns
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.text import quote


def check_pattern(text: str) -> str:
    pattern = parse_pattern(text.replace("./", "/", 1) if text.startswith(("./", "!./")) else text)
    if pattern is None or ".." in text.split("/"):
        raise InputError(
            f"{quote(text)} is not a pattern for files in the folder. Write it like 'ckpt/*.pt'."
        )
    return pattern.text


class Include:
    """`used` has the patterns that have matched so far."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.used: set[str] = set()
        self._patterns = parse_patterns(patterns)

    def wants(self, name: str, is_folder: bool) -> bool | None:
        """False for a pattern that starts with `!`, and None if there is none for this name."""
        found = [pattern for pattern in self._patterns if pattern.matches(name.split("/"), is_folder)]
        self.used.update(pattern.text for pattern in found)
        return not found[-1].is_negated if found else None

    def names_in_full(self, name: str, is_folder: bool = False) -> bool:
        """`*.json` or `conf/` is no sign that the user knows of a key among them."""
        parts = name.split("/")
        return any(
            pattern.text.rstrip("/").rpartition("/")[2].replace("\\", "") == parts[-1]
            and pattern.matches(parts, is_folder)
            for pattern in self._patterns
        )

    def may_want_below(self, folder: str) -> bool:
        """Spares the walk of a large ignored folder."""
        return any(
            pattern.may_match_below(folder.split("/")) for pattern in self._patterns if not pattern.is_negated
        )
