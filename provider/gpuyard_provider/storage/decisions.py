"""What the daemon has decided about tasks and clusters. Each is logged, and the status shows the latest."""

import logging
import time
from collections import deque
from dataclasses import dataclass

log = logging.getLogger(__name__)

_MAX_KEPT = 20


@dataclass(frozen=True)
class Decision:
    seconds: float  # Since the daemon started.
    message: str


class DecisionLog:
    def __init__(self) -> None:
        self._recent: deque[Decision] = deque(maxlen=_MAX_KEPT)
        self._began_at = time.time()

    def record(self, message: str, level: int = logging.INFO, **facts: object) -> None:
        """The facts, such as `task` and `cluster`, become fields of the JSON log."""
        self._recent.appendleft(Decision(round(time.time() - self._began_at, 1), message))
        log.log(level, "%s", message, extra=facts)

    def recent(self) -> list[Decision]:
        """The newest first."""
        return list(self._recent.copy())
