"""Progress bars and the sweep's live table, on standard error when that is a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn


class Screen:
    """One live area, which is there only while it has something to show."""

    def __init__(self) -> None:
        self.console = Console(stderr=True)
        columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
        self._bars = Progress("{task.description}", *columns, console=self.console)
        self._top: RenderableType | None = None
        self._live: Live | None = None
        self._users = 0
        self._lock = threading.Lock()

    @contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        task = self._bars.add_task(label, total=total)
        try:
            with self._shown():
                yield lambda size: self._bars.advance(task, size)
        finally:
            self._bars.remove_task(task)

    @contextmanager
    def panel(self) -> Iterator[Callable[[RenderableType], None]]:
        def show(content: RenderableType) -> None:
            self._top = content

        try:
            with self._shown():
                yield show
        finally:
            self._top = None

    def close(self) -> None:
        """A transfer that was interrupted must not leave the cursor hidden."""
        with self._lock:
            if self._live:
                self._live.stop()

    @contextmanager
    def _shown(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._live is None:
                self._live = Live(
                    console=self.console,
                    transient=True,
                    redirect_stdout=sys.stdout.isatty(),
                    get_renderable=lambda: Group(*filter(None, [self._top]), self._bars),
                )
                self._live.start(refresh=True)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._live and not self._users:
                    self._live.stop()
                    self._live = None
