import logging
import time

log = logging.getLogger(__name__)

_REPEAT_SECONDS = 60


class Notices:
    """Warnings from a loop. A fault that lasts is logged once a minute, not once a cycle."""

    def __init__(self) -> None:
        self._said_at: dict[str, float] = {}

    def warn(self, message: str) -> None:
        now = time.monotonic()
        self._said_at = {said: at for said, at in self._said_at.items() if now - at < _REPEAT_SECONDS}
        if message not in self._said_at:
            self._said_at[message] = now
            log.warning("%s", message)
