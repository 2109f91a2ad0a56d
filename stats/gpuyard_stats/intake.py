"""Which reports and pings are taken: those that a provider signed, for this market and its own work."""

import time
from typing import TypeVar

from pydantic import ValidationError

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.types import MarketId
from gpuyard_protocol.model.validation import first_problem
from gpuyard_protocol.wire.reports import SIGNATURE_HEADER, Ping, Report
from gpuyard_protocol.wire.signing import Purpose, body_signer
from gpuyard_stats.figures import FRESH_SECONDS
from gpuyard_stats.store import Assignment, Store

Body = TypeVar("Body", Report, Ping)


class RefusalError(Error):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def take_report(store: Store, market: MarketId, body: bytes, signature: str) -> None:
    report, signer = _open(Report, "report", market, body, signature)
    assignment = store.assignment(report.task)
    if assignment is None:
        raise RefusalError(409, f"The index has not seen task {report.task} assigned. Try again later.")
    if assignment != Assignment(signer, report.fingerprint):
        raise RefusalError(
            403,
            f"The fingerprint is not that of task {report.task}."
            if signer == assignment.provider
            else f"The provider of task {report.task} did not sign this report for this market.",
        )
    store.add_report(signer, report)


def take_ping(store: Store, market: MarketId, body: bytes, signature: str) -> None:
    ping, signer = _open(Ping, "ping", market, body, signature)
    if abs(time.time() - ping.time) > FRESH_SECONDS:
        raise RefusalError(422, "The ping's time is not now. Check your clock.")
    if not (own := store.clusters_of(signer)):
        raise RefusalError(403, "The index has no cluster of whoever signed this ping.")
    store.add_ping(
        signer, ping.model_copy(update={"clusters": [live for live in ping.clusters if live.cluster in own]})
    )


def _open(
    shape: type[Body], purpose: Purpose, market: MarketId, body: bytes, signature: str
) -> tuple[Body, str]:
    try:
        content = shape.model_validate_json(body)
    except ValidationError as error:
        raise RefusalError(422, first_problem(error, shape.model_fields)) from None
    signer = body_signer(market, purpose, body, signature)
    if signer is None:
        raise RefusalError(403, f"The {SIGNATURE_HEADER} header is missing, or is not a signature.")
    return content, signer
