"""Blocking work that its caller must be able to walk away from."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait


def in_background(work: Callable[[], object], name: str) -> Future[None]:
    """Unlike an executor's threads, this one does not keep the process alive: jobs outlive the daemon."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def finishes_within(future: Future[None], seconds: float) -> bool:
    return bool(wait([future], seconds).done)
