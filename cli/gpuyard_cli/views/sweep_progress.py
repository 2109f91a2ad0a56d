"""A running sweep: a live table of the rows that matter most, or with no terminal, a line now and then."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from gpuyard import Sweep, SweepRow
from gpuyard_cli.support.connection import screen
from gpuyard_cli.support.terminal import table_lines, tell
from gpuyard_cli.views.sweep import STATUS_ORDER, tally
from gpuyard_protocol.model.text import printable

_QUIET_SECONDS = 5


class SweepProgress:
    """It draws nothing before the first update, as a question may come first."""

    def __init__(self, sweep: Sweep) -> None:
        self.has_begun = False
        self._sweep = sweep
        self._opened = ExitStack()
        self._draw: Callable[[Any], None] | None = None
        self._line, self._told_at = "", float("-inf")

    def update(self, rows: Sequence[SweepRow]) -> None:
        self.has_begun = True
        if sys.stderr.isatty():
            self._draw_table(rows)
        elif (
            line := tally(self._sweep, rows)
        ) != self._line and time.monotonic() - self._told_at > _QUIET_SECONDS:
            self._line, self._told_at = line, time.monotonic()
            tell(line)

    def close(self) -> None:
        self._opened.close()

    def _draw_table(self, rows: Sequence[SweepRow]) -> None:
        from rich.text import Text

        self._draw = self._draw or self._opened.enter_context(screen().panel())
        height = max(screen().console.height - 8, 3)
        shown = sorted(rows, key=lambda row: STATUS_ORDER.index(row.status))[:height]
        lines = [*table_lines(*self._sweep.table(shown)), printable(tally(self._sweep, rows))]
        self._draw(Text("\n".join(lines), no_wrap=True, overflow="ellipsis"))
