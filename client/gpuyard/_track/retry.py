"""Timing an outage while a request is tried again."""

import logging
import time

_QUIET_SECONDS = 5

log = logging.getLogger("gpuyard")


class Outage:
    """Times a spell of failures, and logs it once if it lasts."""

    def __init__(self) -> None:
        self.over()

    def over(self) -> None:
        self._since: float | None = None
        self._logged = False

    def goes_on(self, what: str) -> float:
        """Returns how many seconds it has lasted."""
        self._since = self._since or time.monotonic()
        lasted = time.monotonic() - self._since
        if lasted > _QUIET_SECONDS and not self._logged:
            self._logged = True
            log.warning("%s does not answer. Still trying.", what)
        return lasted
