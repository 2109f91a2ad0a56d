"""Which reports are taken: those that a task's own provider signed, for this market and this work."""

from pydantic import ValidationError

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.types import MarketId
from gpuyard_protocol.model.validation import first_problem
from gpuyard_protocol.wire.reports import SIGNATURE_HEADER, Report
from gpuyard_protocol.wire.signing import report_signer
from gpuyard_stats.store import Assignment, Store


class MalformedReportError(Error):
    """The body is not a report."""


class ForeignReportError(Error):
    """The signer has no right to this report."""


class EarlyReportError(Error):
    """The report may be sound, but the index cannot tell yet."""


def take_report(store: Store, market: MarketId, body: bytes, signature: str) -> None:
    try:
        report = Report.model_validate_json(body)
    except ValidationError as error:
        raise MalformedReportError(first_problem(error, Report.model_fields)) from None
    signer = report_signer(market, body, signature)
    if signer is None:
        raise ForeignReportError(f"The {SIGNATURE_HEADER} header is missing, or is not a signature.")
    assignment = store.assignment(report.task)
    if assignment is None:
        raise EarlyReportError(f"The index has not seen task {report.task} assigned. Try again later.")
    if assignment != Assignment(signer, report.fingerprint):
        raise ForeignReportError(
            f"The fingerprint is not that of task {report.task}."
            if signer == assignment.provider
            else f"The provider of task {report.task} did not sign this report for this market."
        )
    store.add_report(signer, report)
