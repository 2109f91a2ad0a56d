"""Sends signed reports to stats services. They wait in the journal while a service is down."""

import threading
import time
from collections.abc import Sequence

import httpx
from eth_account.signers.local import LocalAccount

from gpuyard_protocol.model.types import MarketId
from gpuyard_protocol.settings.config import redact_url
from gpuyard_protocol.wire.reports import REPORTS_PATH, SIGNATURE_HEADER, Report
from gpuyard_protocol.wire.signing import sign_body
from gpuyard_provider.journal import Journal, QueuedReport
from gpuyard_provider.notices import Notices
from gpuyard_provider.runs import Run

_FINAL_REFUSALS = (403, 413, 422)
_LONGEST_PAUSE = 600
_MOST_TRIES = 1000  # About a week of a service that answers but never indexes the task.


class Reporter:
    def __init__(
        self, services: Sequence[str], journal: Journal, account: LocalAccount, market: MarketId
    ) -> None:
        self._services = services
        self._journal = journal
        self._account = account
        self._market = market
        self._notices = Notices()

    def queue(self, run: Run) -> None:
        fields = {"task", "fingerprint", "framework", "phase_seconds", "gpu_use"}
        report = Report.model_validate({name: getattr(run, name) for name in fields})
        for service in self._services:
            self._journal.queue_report(service, run.key, report.model_dump_json().encode())

    def run(self, stopping: threading.Event) -> None:
        with httpx.Client(timeout=10) as http:
            while not stopping.wait(0.5):
                for service in self._services:
                    try:
                        for report in self._journal.due_reports(service, time.time()):
                            self._post(http, report)
                    except httpx.HTTPError:
                        self._notices.warn(
                            f"The stats service at {redact_url(service)} is down. Reports wait."
                        )
                        stopping.wait(2)

    def _post(self, http: httpx.Client, report: QueuedReport) -> None:
        headers = {
            SIGNATURE_HEADER: sign_body(self._account, self._market, "report", report.body),
            "Content-Type": "application/json",
        }
        url = report.service.rstrip("/") + REPORTS_PATH
        with http.stream("POST", url, content=report.body, headers=headers) as response:
            status = response.status_code
        if status in _FINAL_REFUSALS or report.tries >= _MOST_TRIES:
            self._notices.warn(
                f"The stats service at {redact_url(report.service)} refused a report ({status})."
            )
        elif not response.is_success:
            self._journal.put_off_report(report, time.time() + min(2**report.tries / 2, _LONGEST_PAUSE))
            return
        self._journal.drop_report(report)
