import logging
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from types import TracebackType
from typing import Unpack

from gpuyard._io.offers import Offer, listed_clusters, offer_of
from gpuyard._job import Job
from gpuyard._request.request import PUBLIC_NOTICE, JobRequest
from gpuyard._session import Session
from gpuyard._submit.inputs import Supplies
from gpuyard._submit.quote import needs_of, prepare
from gpuyard._submit.submit import submit
from gpuyard_protocol.local.config import load_config
from gpuyard_protocol.local.keys import load_key, parse_key
from gpuyard_protocol.model.units import Amount

log = logging.getLogger("gpuyard")


class Market:
    """A connection to one market. `connect` makes it."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def submit(self, **request: Unpack[JobRequest]) -> Job:
        """Submits a job, and returns once the chain has it. It waits in a queue if no cluster is free."""
        return self.submit_many([request])[0]

    def submit_many(self, requests: Iterable[JobRequest]) -> list[Job]:
        """Submits jobs in batches, which costs less gas. Nothing is sent unless every request is sound."""
        session = self._session
        with closing(Supplies(session)) as supplies:
            jobs = prepare(session, needs_of(session, requests, supplies), supplies)
            if any(job.need.is_exposed for job in jobs):
                log.warning(PUBLIC_NOTICE)
            if readers := sorted({provider for job in jobs for provider in job.proposed}):
                log.warning(
                    "These providers can read the secrets, logins and bucket URLs: %s.", ", ".join(readers)
                )
            return [Job(session, job) for job in submit(session, jobs, supplies)]

    def job(self, job_id: int) -> Job:
        """Finds a job again, or raises NotFoundError."""
        return Job(self._session, self._session.reader.task(job_id).job)

    def offers(self, gpu: str | None = None) -> list[Offer]:
        """The listed clusters, or those of one GPU and size such as "H100:8". By GPU, size and then price."""
        return [offer_of(cluster) for cluster in listed_clusters(self._session.reader, gpu)]

    def balance(self) -> int:
        """What this account can spend in the market or withdraw, in the smallest unit of its money."""
        return self._session.funds.in_market()

    def deposit(self, amount: Amount) -> None:
        """Adds whole coins to the balance. `submit` deposits what it needs by itself."""
        self._session.funds.deposit(self._session.reader.currency.parse(amount))

    def withdraw(self, amount: Amount | None = None) -> int:
        """Moves whole coins, or all, from the balance to the wallet. Returns how much, as `balance` does."""
        currency = self._session.reader.currency
        return self._session.funds.withdraw(None if amount is None else currency.parse(amount))

    def close(self) -> None:
        """First sends their files to the jobs that have a provider and wait for them."""
        try:
            self._session.courier.finish(queued_too=False)
        finally:
            self._session.close()

    def __enter__(self) -> "Market":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        (self._session if isinstance(error, KeyboardInterrupt) else self).close()


def connect(
    *,
    rpc: str | None = None,
    scheduler: str | None = None,
    stats: str | None = None,
    private_key: str | None = None,
) -> Market:
    """Connects to a market. What is not given comes from the environment, then from config.toml."""
    key = load_key if private_key is None else partial(parse_key, private_key, "private_key")
    return Market(Session(load_config(rpc, scheduler, stats), key))
