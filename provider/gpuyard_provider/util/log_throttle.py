import logging
import time

log = logging.getLogger(__name__)


class Notices:
    """Warnings from a loop. A fault that lasts is logged now and then, not once a cycle."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def warn(self, message: str, every: float = 60) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(message, now):
            self._quiet_until = {said: until for said, until in self._quiet_until.items() if until > now}
            self._quiet_until[message] = now + every
            log.warning("%s", message)
