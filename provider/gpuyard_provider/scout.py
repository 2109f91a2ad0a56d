"""Work for idle clusters, beyond what the contract hands them."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuyard_protocol.chain.reader import Reader
from gpuyard_protocol.model.events import Event
from gpuyard_protocol.model.types import Cluster
from gpuyard_provider.claims import ClaimFinder
from gpuyard_provider.expiries import ExpiryFinder


@dataclass(frozen=True)
class Leads:
    """Tasks by the cluster that could take them: waiting ones, oldest first, and others' overdue ones."""

    claimable: Mapping[int, Sequence[int]] = field(default_factory=dict)
    overdue: Mapping[int, Sequence[int]] = field(default_factory=dict)


class Scout:
    def __init__(self, reader: Reader, provider: str) -> None:
        self._claims = ClaimFinder(reader)
        self._expiries = ExpiryFinder(reader, provider)
        self._postponed: dict[int, float] = {}

    def note(self, events: Sequence[Event] | None) -> None:
        """None means that events were lost."""
        for finder in (self._claims, self._expiries):
            if events is None:
                finder.forget()
            for event in events or ():
                finder.note(event)

    def postpone(self, task: int, seconds: float) -> None:
        self._postponed[task] = time.monotonic() + seconds

    def leads(self, clusters: Sequence[Cluster], block: int, now: int) -> Leads:
        self._postponed = {task: end for task, end in self._postponed.items() if end > time.monotonic()}
        claimable = self._claims.find(clusters, block, skip=self._postponed)
        return Leads(claimable, self._expiries.find(clusters, block, now))
