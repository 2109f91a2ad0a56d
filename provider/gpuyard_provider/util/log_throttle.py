"""Warnings from a loop."""

import logging
import time

log = logging.getLogger(__name__)


class LogThrottle:
    """A fault that lasts is logged now and then, not once a cycle."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def warn(self, message: str, every: float = 60) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(message, now):
            self._quiet_until = {text: until for text, until in self._quiet_until.items() if until > now}
            self._quiet_until[message] = now + every
            log.warning("%s", message)
