import time

from gpuyard_protocol.model.types import Block


class ChainClock:
    """The time that a block made now would have. Deadlines are in it, and a quiet chain makes no blocks."""

    def __init__(self) -> None:
        self._newest: Block | None = None
        self._seen_at = 0.0

    def now(self, head: Block) -> int:
        if head != self._newest:
            self._newest, self._seen_at = head, time.monotonic()
        return int(max(time.time(), head.timestamp + time.monotonic() - self._seen_at))
