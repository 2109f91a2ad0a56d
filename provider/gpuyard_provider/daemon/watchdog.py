"""Finds a cycle that hangs, logs where, and replaces the daemon with a new one.

A thread cannot be interrupted, but the daemon may be killed at any moment: its jobs go on, and the next one
adopts them. It replaces itself and does not just exit, as one that is run by hand has nobody to restart it.
"""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NoReturn

from gpuyard_provider.util.threads import finishes_within, in_background

log = logging.getLogger(__name__)

CYCLE_TIMEOUT = 300
_TICK_SECONDS = 1.0
_PROBE_SECONDS = 5
_PROBE_EVERY_TICKS = 30


class CycleWatchdog:
    """It counts its own ticks and reads no clock, so the time for which a machine is suspended is one tick.

    `probe_node` raises unless a node answers. A new daemon could not start without one, and a node that
    is slow or away may be all that holds the cycle up. So the cycle is left alone until one answers quickly.
    """

    def __init__(self, probe_node: Callable[[], object], is_stopping: Callable[[], bool]) -> None:
        self._probe_node = probe_node
        self._is_stopping = is_stopping
        self._cycle: tuple[int, int] | None = None  # Its number and its thread, while one runs.
        self._cycles = 0

    @contextmanager
    def cycle(self) -> Iterator[None]:
        self._cycles += 1
        self._cycle = self._cycles, threading.get_ident()
        try:
            yield
        finally:
            self._cycle = None

    def watch(self, stopped: threading.Event) -> None:
        watched, ticks = None, 0
        while not stopped.wait(_TICK_SECONDS):
            cycle = self._cycle
            watched, ticks = cycle, ticks + 1 if cycle == watched else 0
            if cycle is None or (overdue := ticks - round(CYCLE_TIMEOUT / _TICK_SECONDS)) < 0:
                continue
            if overdue == 0:
                stack = "".join(traceback.format_stack(sys._current_frames().get(cycle[1]))).rstrip()
                _log(f"A cycle has not ended in {CYCLE_TIMEOUT} seconds. It is at:\n{stack}")
            if self._is_stopping():
                _log("Leaving without pausing the clusters, as the cycle hangs. Running jobs go on.")
                _exit()
            may_restart = overdue % _PROBE_EVERY_TICKS == 0 and self._node_answers()
            # The probe takes seconds, in which the cycle may end or a signal come.
            if may_restart and self._cycle == cycle and not self._is_stopping():
                _log("Starting again, as the cycle hangs. Running jobs go on.")
                _restart()

    def _node_answers(self) -> bool:
        probe = in_background(self._probe_node, "probe node")
        return finishes_within(probe, _PROBE_SECONDS) and not probe.exception()


def _log(message: str) -> None:
    """The log may be what hangs, as on a pipe that nobody reads."""
    finishes_within(in_background(partial(log.error, "%s", message), "log hang"), _PROBE_SECONDS)


def _restart() -> NoReturn:
    """The process keeps its id. Its locks and ports are freed, as Python's descriptors close on exec."""
    with suppress(OSError):
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    _exit()


def _exit() -> NoReturn:
    os._exit(1)
