"""Runs the self-checks again and again, each on a thread of its own, and says what keeps clusters paused."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from gpuyard_protocol.errors import Error, RpcUnavailableError
from gpuyard_provider.health.checks import Finding, examine
from gpuyard_provider.model.runtime import EngineError
from gpuyard_provider.util.threads import in_background

log = logging.getLogger(__name__)

_SICK_SECONDS = 3
_SHORTEST_GAP = 5
FIRST_FINDING_SECONDS = 30
CHECK_TIMEOUT = 900


@dataclass
class Check:
    """A failure pauses the clusters of `models`, or all. An `unrelated` error is one only if it lasts."""

    name: str
    run: Callable[[], str]
    every: float
    models: set[int] | None = None
    unrelated: tuple[type[Error], ...] = (RpcUnavailableError, EngineError)
    finding: Finding | None = None
    wanted: threading.Event = field(default_factory=threading.Event)
    undecided_since: float | None = None  # Since when it has run, or been tried, with no finding.

    @property
    def current_finding(self) -> Finding | None:
        """A pass does not outlive a turn that hangs."""
        since, found = self.undecided_since, self.finding
        if found and found.ok and since is not None and time.monotonic() - since > CHECK_TIMEOUT:
            return Finding(self.name, False, f"The {self.name} check hangs. Restart the daemon, or the host.")
        return found


class CheckRunner:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._checks: dict[str, Check] = {}
        self._wake = wake

    def add(self, *checks: Check) -> None:
        """Call this before `start`. Of several that fail, the first gives the reason for a pause."""
        self._checks |= {check.name: check for check in checks}

    def start(self, stopping: threading.Event) -> None:
        for check in self._checks.values():
            in_background(partial(self._repeat, check, stopping), f"check {check.name}")

    @property
    def findings(self) -> list[Finding]:
        return [found for check in self._checks.values() if (found := check.current_finding)]

    @property
    def examined(self) -> bool:
        return all(check.finding for check in self._checks.values())

    def troubles(self) -> dict[int | None, str]:
        """By the model that each concerns, with None for all."""
        return {
            model: found.detail
            for check in reversed(self._checks.values())
            if (found := check.current_finding) and not found.ok
            for model in ([None] if check.models is None else list[int | None](check.models))
        }

    def is_failing(self, name: str) -> bool:
        finding = self._checks[name].finding
        return finding is not None and not finding.ok

    def run_soon(self, name: str) -> None:
        self._checks[name].wanted.set()

    def run(self, name: str) -> bool:
        """Runs the check now, and returns whether it passes."""
        check = self._checks[name]
        if (since := check.undecided_since) is None:
            check.undecided_since = since = time.monotonic()
        # One that cannot run must neither keep its last pass, nor keep clusters paused with no word.
        is_overdue = time.monotonic() - since >= FIRST_FINDING_SECONDS
        try:
            finding = examine(name, check.run, () if is_overdue else check.unrelated)
        except check.unrelated:
            check.wanted.set()
            return True
        before, check.finding, check.undecided_since = check.finding, finding, None
        if not finding.ok:
            check.wanted.set()
        if before is None or before.ok != finding.ok:
            self._wake()
            if not finding.ok:
                log.warning("%s", finding.detail, extra={"check": name})
            elif before:
                log.info("The %s check passes again.", name, extra={"check": name})
        return finding.ok

    def _repeat(self, check: Check, stopping: threading.Event) -> None:
        while not stopping.is_set():
            check.wanted.clear()
            if self.run(check.name):
                time.sleep(min(_SHORTEST_GAP, check.every))
                check.wanted.wait(max(check.every - _SHORTEST_GAP, 0))
            else:
                time.sleep(max(_SICK_SECONDS, min(check.every / 6, 10)))
