"""A job's log in a pipe or a file: plain lines, and a progress bar only now and then."""

import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from gpuyard_cli.views.escapes import Splitter

_BAR_SECONDS = 10
_LONGEST_LINE = 64 * 1024
_GOES_BACK = re.compile(r"\r|\x1b\[[0-9]*[AFG]")


class LogLines:
    def __init__(self, write_line: Callable[[str], None]) -> None:
        self._write_line = write_line
        self._splitter = Splitter()
        self._line = ""
        self._bar: str | None = None  # What the line held when the cursor last went back, unless shown.
        self._bar_shown_at = time.monotonic()

    def write(self, piece: str) -> None:
        for at, part in enumerate(self._splitter.split(piece)):
            if at % 2 == 0 or part == "\t":
                self._line += part
            elif part == "\n":
                self._end_line()
            elif part == "\b":
                self._line = self._line[:-1]
            elif _GOES_BACK.fullmatch(part):
                self._go_back(is_up=part[-1] in "AF")
        while len(self._line) > _LONGEST_LINE:
            self._write_line(self._line[:_LONGEST_LINE])
            self._line = self._line[_LONGEST_LINE:]

    def paused(self) -> AbstractContextManager[None]:
        return nullcontext()

    def close(self) -> None:
        if self._line or self._bar:
            self._end_line()

    def _end_line(self) -> None:
        if (line := self._line or self._bar) != "":
            self._write_line(line or "")
        self._line, self._bar = "", None

    def _go_back(self, *, is_up: bool) -> None:
        if self._line.strip() and time.monotonic() - self._bar_shown_at >= _BAR_SECONDS:
            self._write_line(self._line)
            self._bar, self._bar_shown_at = "", time.monotonic()
        elif is_up:
            self._bar = ""
        elif self._line:
            self._bar = self._line if self._line.strip() else ""
        self._line = ""
