"""The patterns of .gitignore, each matched against a name itself, as git does on its way down a folder.

pathspec also matches a name by any folder above it, so there `!src/` brings back an ignored `src/a.log`.
"""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Pattern:
    """`steps` has one matcher for each part of a path, or None for `**`."""

    text: str
    steps: tuple[re.Pattern[str] | None, ...]

    @property
    def is_negated(self) -> bool:
        return self.text.startswith("!")

    def matches(self, parts: Sequence[str], is_folder: bool) -> bool:
        if (last := self.steps[-1]) and not last.match(parts[-1]):
            return False
        return (is_folder or not self.text.endswith("/")) and len(self.steps) in self._reached(parts)

    def may_match_below(self, parts: Sequence[str]) -> bool:
        return bool(self._reached(parts) - {len(self.steps)})

    def _reached(self, parts: Sequence[str]) -> set[int]:
        """How many steps these parts can use up. A `**` is never last, and may use none."""
        steps, reached = self.steps, {0, 1} if self.steps[0] is None else {0}
        for part in parts:
            live = [(at, steps[at]) for at in reached if at < len(steps)]
            reached = {at + 1 if step else at for at, step in live if not step or step.match(part)}
            reached |= {at + 1 for at in reached if at < len(steps) and steps[at] is None}
        return reached


def parse_pattern(line: str) -> Pattern | None:
    """None for a comment, or for a line that can match nothing."""
    text = line.rstrip(" ")
    if (len(text) - len(text.rstrip("\\"))) % 2:  # The backslash keeps a space.
        text = line[: len(text) + 1] if text != line else ""
    body = text.removeprefix("!").removesuffix("/")
    parts = body.removeprefix("/").split("/") if "/" in body else ["**", body]
    if text.startswith("#") or not all(parts):
        return None
    steps: list[re.Pattern[str] | None] = []
    for part in [*parts, "*"] if parts[-1] == "**" else parts:
        if part != "**":
            steps.append(re.compile(fnmatch.translate(re.sub(r"\\(.)|\[\^", _for_fnmatch, part))))
        elif steps[-1:] != [None]:
            steps.append(None)
    return Pattern(text, tuple(steps))


def parse_patterns(lines: Iterable[str]) -> tuple[Pattern, ...]:
    return tuple(filter(None, map(parse_pattern, lines)))


def _for_fnmatch(found: re.Match[str]) -> str:
    return "[!" if found[1] is None else f"[{found[1]}]" if found[1] in "*?[" else found[1]
