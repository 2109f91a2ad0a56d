"""Reading one task's log as lines, across broken connections and daemon restarts."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from gpuyard._gateway import GatewayDownError, NothingThereError, open_gateway
from gpuyard._session import Session

_LONGEST_LINE = 64 * 1024
_WAIT_SECONDS = 5
_TRIES_AFTER_END = 3


def log_pages(
    session: Session, provider: str, task: int, has_ended: Callable[[], bool] | None
) -> Iterator[bytes]:
    """With `has_ended`, follows the log until it is complete. Without, gives what there is now."""
    offset, tries_left = 0, _TRIES_AFTER_END
    while True:
        try:
            with closing(open_gateway(session, provider)) as gateway:
                while True:
                    page, complete = gateway.read_log(task, offset, _WAIT_SECONDS if has_ended else 0)
                    offset += len(page)
                    yield page
                    if complete or (not page and (has_ended is None or has_ended())):
                        return
        except (GatewayDownError, NothingThereError):
            if has_ended is None or has_ended():
                tries_left -= 1
            if tries_left == 0:
                raise
            time.sleep(0.25)


def lines_of(pages: Iterable[bytes]) -> Iterator[str]:
    """A carriage return ends a line too, so a progress bar shows as it goes."""
    rest = b""
    after_return = False
    for page in filter(None, pages):
        text = rest + (page.removeprefix(b"\n") if after_return else page)
        after_return = page.endswith(b"\r")
        *lines, rest = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        yield from (line.decode(errors="replace") for line in lines)
    if rest:
        yield rest.decode(errors="replace")
