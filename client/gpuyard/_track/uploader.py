"""Sends jobs' inputs to their providers' gateways, for each attempt, while the program does other things."""

import logging
import threading
import time
from contextlib import closing, suppress

from gpuyard._io.channel import DownError, NothingThereError
from gpuyard._io.gateway import DamagedError, open_gateway
from gpuyard._request.terms import longest_life
from gpuyard._session import Session
from gpuyard._track.expiry import Enforcer
from gpuyard._track.retry import Outage
from gpuyard_protocol.errors import ChainError, Error, NotFoundError
from gpuyard_protocol.model.spec import Spec
from gpuyard_protocol.model.types import Status, Task, Terms

log = logging.getLogger("gpuyard")

_POLL_SECONDS, _IDLE_SECONDS, _RETRY_SECONDS = 0.2, 2, 0.5
_OUTAGE_SECONDS = 60


class Courier:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._newest: dict[int, int] = {}  # Each job's newest task that we know of.
        self._seen: list[Task] = []  # Those, at the last look.
        self._looked_at = float("-inf")  # When the last look that worked began.
        self._failure: Exception | None = None  # Of the last look.
        self._queued: set[int] = set()
        self._served: set[int] = set()  # Tasks.
        # One to each provider, as a slow one must not hold up all.
        self._trips: dict[str | None, threading.Thread] = {}
        self._closed, self._wake = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def carry(self, job: int, spec: Spec, terms: Terms) -> None:
        """Does nothing unless the job has inputs to send, and they are on this machine."""
        digests, stash = [one.digest for one in spec.uploads], self._session.stash
        if spec.bucket or not digests or job in self._newest or not all(map(stash.find, digests)):
            return
        stash.hold(self._holder(job), digests, longest_life(terms, self._session.reader.rules))
        self._newest[job] = job
        self._wake.set()
        with self._starting:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="gpuyard courier", daemon=True)
                self._thread.start()

    def adopt(self, task: Task) -> None:
        """Takes on a job that another process may have submitted."""
        if task.ended:
            self._drop(task.job)
        elif task.job not in self._newest and not self._session.stash.is_empty():
            with suppress(Error):  # A reader with no key can still wait.
                spec = self._session.spec(task)
                if spec.uploads and task.client == self._session.account.address:
                    self.carry(task.job, spec, task.terms)

    def owed(self) -> list[int]:
        """The jobs whose present attempt does not have its inputs yet."""
        return sorted(job for job, task in self._newest.copy().items() if task not in self._served)

    def finish(self, *, queued_too: bool) -> None:
        """Raises if the node stays down. Enforces deadlines meanwhile, as nobody else may."""
        enforcer, began = Enforcer(self._session), time.monotonic()
        self._wake.set()  # A job that was queued at the last look may have a provider by now.
        while (owed := self.owed()) and (queued_too or self._looked_at < began or set(owed) - self._queued):
            is_sending = any(trip.is_alive() for trip in self._trips.copy().values())
            blind_for = time.monotonic() - max(self._looked_at, began)
            if self._failure and not is_sending and blind_for > _OUTAGE_SECONDS * (5 if queued_too else 1):
                raise self._failure
            enforcer.enforce(*self._seen)
            time.sleep(0.05)

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        if owed := self.owed():
            others = f", like {len(owed) - 1} more," if owed[1:] else ""
            message = (
                "Job %d%s fails unless it gets its files from this machine. `gpuyard wait %d` sends them."
            )
            log.warning(message, owed[0], others, owed[0])

    def _holder(self, job: int) -> str:
        return f"job-{self._session.node.chain_name}-{self._session.reader.market.scheduler}-{job}"

    def _drop(self, job: int) -> None:
        self._newest.pop(job, None)
        if not self._session.stash.is_empty():
            self._session.stash.release(self._holder(job))

    def _run(self) -> None:
        outage = Outage()
        while not self._closed.is_set():
            self._wake.clear()
            began = time.monotonic()
            try:
                self._look()
                self._looked_at, self._failure = began, None
                outage.over()
            except (
                Exception
            ) as error:  # The node is down, a reorg has a task away, or the session has closed.
                self._failure = error
                outage.goes_on("The node")
                self._closed.wait(_RETRY_SECONDS)
                continue
            self._wake.wait(_POLL_SECONDS if set(self.owed()) - self._queued else _IDLE_SECONDS)

    def _look(self) -> None:
        due: dict[str | None, list[Task]] = {}
        self._seen = self._session.reader.tasks(self._newest.copy().values())
        for task in self._seen:
            (self._queued.add if task.waiting else self._queued.discard)(task.job)
            if task.retry is not None:
                self._newest[task.job] = task.retry
            elif task.ended:
                self._drop(task.job)
            elif task.status >= Status.TRAINING:
                self._served.add(task.index)
            elif not task.waiting and task.index not in self._served:
                due.setdefault(task.provider, []).append(task)
        for provider, tasks in due.items():
            if not ((trip := self._trips.get(provider)) and trip.is_alive()):
                self._trips[provider] = threading.Thread(target=self._visit, args=[tasks], daemon=True)
                self._trips[provider].start()

    def _visit(self, tasks: list[Task]) -> None:
        for task in tasks:
            try:
                try:
                    self._deliver(task)
                except DamagedError:  # What a provider had of it before a crash may be at fault.
                    self._deliver(task)
            except (DownError, NothingThereError, ChainError, NotFoundError):
                continue
            except Exception as error:
                if not self._closed.is_set():
                    log.warning("Job %d cannot be sent its files. %s", task.job, error)
            self._served.add(task.index)

    def _deliver(self, task: Task) -> None:
        session, spec = self._session, self._session.spec(task)
        with closing(open_gateway(session, task)) as gateway:
            wanted = gateway.wanted_inputs()
            # Never another digest that the provider names: the stash holds other jobs' files too.
            for one in spec.uploads:
                if one.digest in wanted and (source := session.stash.find(one.digest)):
                    with session.progress(
                        f"Sending the {'code' if one is spec.code else 'data'}", one.size
                    ) as advance:
                        advance(offset := wanted.pop(one.digest))
                        gateway.send_input(one.digest, source, offset, advance)
