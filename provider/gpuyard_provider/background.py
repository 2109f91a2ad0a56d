"""Blocking work that its caller must be able to walk away from."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T], name: str) -> Future[T]:
    """Unlike an executor's threads, this one does not keep the process alive: jobs outlive the daemon."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            result = work()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def finishes_within(future: Future[T], seconds: float) -> bool:
    return bool(wait([future], seconds).done)
