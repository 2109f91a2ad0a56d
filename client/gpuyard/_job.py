import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpuyard._logs import lines_of, log_pages
from gpuyard._outcome import Outcome, outcome_of
from gpuyard._patience import Outage
from gpuyard._results import fetch_result
from gpuyard._session import Session
from gpuyard_protocol.errors import GatewayError, ResultError, RpcUnavailableError, WaitTimeoutError
from gpuyard_protocol.model.types import Task
from gpuyard_protocol.model.units import parse_duration

_LONGEST_PAUSE = 2.0
_OUTAGE_SECONDS = 300


class Job:
    """A job on a market. It runs whether or not this object exists. `Market` makes these."""

    def __init__(self, session: Session, job_id: int) -> None:
        self._session = session
        self.id = job_id

    def __repr__(self) -> str:
        return f"<gpuyard.Job {self.id}>"

    def status(self) -> Outcome:
        """Where the job stands now."""
        return self._outcome(self._session.reader.task(self.id))

    def watch(self, timeout: float | str | None = None) -> Iterator[Outcome]:
        """Where the job stands now, and then each change, until it has ended."""
        shown = None
        for task in self._poll(parse_duration(timeout) if isinstance(timeout, str) else timeout):
            with suppress(RpcUnavailableError):
                if (outcome := self._outcome(task)) != shown:
                    yield (shown := outcome)
                if task.ended:
                    return

    def wait(self, timeout: float | str | None = None) -> Outcome:
        """Blocks until the job has ended, well or badly. After `timeout`, raises WaitTimeoutError."""
        *_, outcome = self.watch(timeout)
        return outcome

    def logs(self, follow: bool = False) -> Iterator[str]:
        """The log's lines, without their ends. With `follow`, goes on until the job has ended."""
        task = self._session.reader.task(self.id)
        if task.client != self._session.account.address:
            raise GatewayError(f"Only {task.client}, which submitted job {self.id}, can read its log.")
        if follow:
            task = next(task for task in self._poll(None) if not task.waiting)
        if task.provider:
            has_ended = partial(self._has_ended, task.index) if follow else None
            yield from lines_of(log_pages(self._session, task.provider, task.index, has_ended))

    def fetch(self, folder: str | os.PathLike[str]) -> Path:
        """Unpacks the job's /output into `folder`, after checking it against the digest on chain."""
        outcome = self.status()
        if outcome.reason is None:
            raise ResultError(f"Job {self.id} is {outcome.status}, and has no result yet. Wait for it first.")
        if outcome.provider is None or outcome.result_digest is None:
            raise ResultError(f"Job {self.id} ended ({outcome.reason}) with no result to fetch.")
        fetch_result(self._session, outcome.provider, outcome.task, outcome.result_digest, Path(folder))
        return Path(folder)

    def _outcome(self, task: Task) -> Outcome:
        return outcome_of(task, self._session.reader.ending(task) if task.ended else None)

    def _has_ended(self, task: int) -> bool:
        with suppress(RpcUnavailableError):
            return self._session.reader.task(task).ended
        return False

    def _poll(self, timeout: float | None) -> Iterator[Task]:
        """The job's task, again and again. A wait of hours must outlast a node's bad minutes."""
        began, outage = time.monotonic(), Outage()
        while True:
            try:
                task = self._session.reader.task(self.id)
            except RpcUnavailableError:
                if outage.goes_on(f"The node at {self._session.node.rpc.name}") > _OUTAGE_SECONDS:
                    raise
            else:
                outage.over()
                yield task
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise WaitTimeoutError(f"Job {self.id} has not ended after {timeout:g} s. It goes on.")
            time.sleep(min(0.05 + waited / 50, _LONGEST_PAUSE))
