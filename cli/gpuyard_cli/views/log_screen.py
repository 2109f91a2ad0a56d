"""A job's log on a terminal.

The job's escape sequences never reach the terminal. They edit a copy of its last rows, and we draw those.
So it can move a bar and set colours, and can touch nothing that it has not printed itself.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from os import terminal_size

from rich.cells import cell_len

from gpuyard_cli.views.escapes import Splitter
from gpuyard_protocol.model.text import printable

_CSI = re.compile(r"\x1b\[([0-9;:]*)([A-GJKm])")
_RESET = "\x1b[0m"
_MAX_STYLES = 12
_TAB = 8


class _Row:
    __slots__ = ("styles", "text")

    def __init__(self) -> None:
        self.text = ""
        self.styles: list[str] = []

    def put(self, column: int, text: str, style: str) -> None:
        gap = max(column - len(self.text), 0)
        self.text = self.text[:column] + " " * gap + text + self.text[column + len(text) :]
        self.styles[column : column + len(text)] = [""] * gap + [style] * len(text)

    def cut(self, column: int) -> None:
        self.text = self.text[:column]
        del self.styles[column:]

    def drawn(self) -> str:
        """Without the blanks with which a bar wipes a longer one."""
        if not any(self.styles):
            return self.text.rstrip(" ")
        pieces, at = [], 0
        for style, run in groupby(self.styles):
            text = self.text[at : (at := at + len(list(run)))]
            pieces.append(style + text + _RESET if style else text)
        return "".join(pieces)

    def height(self, width: int) -> int:
        text = self.text if any(self.styles) else self.text.rstrip(" ")
        return max(-(-cell_len(text) // width), 1)


class LogScreen:
    def __init__(self, send: Callable[[str], None], size: Callable[[], terminal_size]) -> None:
        self._send, self._size = send, size
        self._splitter = Splitter()
        self._rows = [_Row()]
        self._heights = [1]  # Of the rows as they stand on the terminal, whose cursor is on the last.
        self._is_blank = True  # Whether that last row is.
        self._row = self._column = self._changed = 0
        self._styles: list[str] = []

    def write(self, piece: str) -> None:
        parts, self._changed = self._splitter.split(piece), len(self._rows) - 1
        for at, part in enumerate(parts):
            if at % 2:
                self._obey(part)
            elif part:
                self._put(printable(part))
        self._draw(self._changed)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What is printed meanwhile goes above the rows that the job is still writing."""
        self._send(self._erasure(self._row))
        self._forget(self._row)
        self._heights, self._is_blank = [1], True
        try:
            yield
        finally:
            self._draw(0)

    def close(self) -> None:
        if not self._is_blank:
            self._send("\n")
        self._rows, self._heights, self._is_blank = [_Row()], [1], True
        self._row = self._column = 0

    def _put(self, text: str) -> None:
        self._edit().put(self._column, text, "".join(self._styles))
        self._column += len(text)

    def _edit(self) -> _Row:
        self._changed = min(self._changed, self._row)
        return self._rows[self._row]

    def _obey(self, control: str) -> None:
        if control == "\n":
            self._row, self._column = self._row + 1, 0
            if self._row == len(self._rows):
                self._rows.append(_Row())
        elif control == "\r":
            self._column = 0
        elif control == "\b":
            self._column = max(self._column - 1, 0)
        elif control == "\t":
            self._column += _TAB - self._column % _TAB
        elif sequence := _CSI.fullmatch(control):
            if sequence[2] == "m":
                self._set_style(control, sequence[1])
            else:
                self._move_or_erase(sequence[2], int(sequence[1]) if sequence[1].isdigit() else 0)

    def _set_style(self, control: str, numbers: str) -> None:
        first, _, rest = numbers.partition(";")
        if not first.strip("0"):
            self._styles = [control] if rest else []
        else:
            self._styles = [*(style for style in self._styles if style != control), control][-_MAX_STYLES:]

    def _move_or_erase(self, letter: str, number: int) -> None:
        count = min(max(number, 1), self._size().columns)
        if letter in "AF":
            self._row = max(self._row - count, 0)
        elif letter in "BE":
            self._row = min(self._row + count, len(self._rows) - 1)
        if letter in "EF":
            self._column = 0
        elif letter == "G":
            self._column = count - 1
        elif letter == "C":
            self._column = max(min(self._column + count, self._size().columns - 1), self._column)
        elif letter == "D":
            self._column = max(self._column - count, 0)
        elif letter == "K" and number == 1:
            self._edit().put(0, " " * (self._column + 1), "")
        elif letter == "K":
            self._edit().cut(0 if number else self._column)
        elif letter == "J" and not number:
            self._edit().cut(self._column)
            del self._rows[self._row + 1 :]

    def _erasure(self, first: int) -> str:
        if up := sum(self._heights[first:]) - 1:
            return f"\r\x1b[{up}A\x1b[J"
        return "" if self._is_blank else "\r\x1b[J"

    def _draw(self, first: int) -> None:
        width, lines = self._size()
        if self._rows[-1].height(width) >= lines:  # Its start is off the screen, so it cannot be drawn again.
            self._rows.append(_Row())
            self._row, self._column = len(self._rows) - 1, 0
        drawn = [row.drawn() for row in self._rows[first:]]
        self._send(self._erasure(first) + "\n".join(drawn))
        self._is_blank = not drawn[-1]
        self._forget(max(len(self._rows) - lines, 0))
        self._heights = [row.height(width) for row in self._rows]
        while len(self._rows) > 1 and sum(self._heights) > lines:
            self._forget(1)
            del self._heights[0]

    def _forget(self, count: int) -> None:
        del self._rows[:count]
        self._row = max(self._row - count, 0)
