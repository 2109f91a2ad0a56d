"""When to ask a node for its newest block. Nodes bill by the call, so it aims for one call a block."""

from collections import deque
from statistics import median_low

from gpuyard_protocol.model.types import Block

CALLS_PER_BLOCK = 2
_ON_DEMAND_SECONDS = 0.1
_UNKNOWN_SECONDS = 0.5
_FASTEST = 0.25
_SLOWEST = 15
_MAX_CREDIT = 20
# Each hit polls a little earlier next time, and each miss a step later, so the polls follow the blocks.
_CREEP, _STEP = 0.02, 0.12


class Pacer:
    def __init__(self, on_demand: bool) -> None:
        self.due_at = 0.0
        self._on_demand = on_demand
        self._gaps: deque[float] = deque(maxlen=15)
        self._misses = 0
        self._credit = _MAX_CREDIT

    @property
    def interval(self) -> float | None:
        """The seconds between blocks, once that is known."""
        if self._on_demand or len(self._gaps) < 3:
            return None
        # A time is in whole seconds, so the gaps of a fast chain are 0 or 1. A slow one can miss a slot.
        mean = sum(self._gaps) / len(self._gaps)
        return min(max(mean if mean < 1 else median_low(self._gaps), _FASTEST), _SLOWEST)

    def missed(self, now: float) -> None:
        if interval := self.interval:
            self.due_at = now + interval * min(_STEP * 2**self._misses, 1)
            self._misses = min(self._misses + 1, 10)
        else:
            self.due_at = now + (_ON_DEMAND_SECONDS if self._on_demand else _UNKNOWN_SECONDS)

    def found(self, before: Block, head: Block, now: float, idle_calls: int) -> None:
        """`idle_calls` were made since the block before, with no task in hand."""
        blocks = max(head.number - before.number, 1)
        self._gaps.append(max(head.timestamp - before.timestamp, 0) / blocks)
        self._misses = 0
        if (interval := self.interval) is None:
            self.missed(now)
            return
        self._credit = max(
            min(self._credit + CALLS_PER_BLOCK * blocks - idle_calls, _MAX_CREDIT), -_MAX_CREDIT
        )
        # In a market so busy that each block has logs to read, an idle daemon lets a block go by.
        blocks_ahead = 2 if idle_calls and self._credit < 0 else 1
        self.due_at = now + interval * (blocks_ahead - _CREEP)
