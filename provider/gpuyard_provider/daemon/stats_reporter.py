"""Sends signed reports to stats services. They wait in the journal while a service is down."""

import time
from collections.abc import Sequence

import httpx
from pydantic import ValidationError

from gpuyard_protocol.local.account import Account
from gpuyard_protocol.local.config import redact_url
from gpuyard_protocol.model.types import MarketId
from gpuyard_protocol.model.validation import first_problem
from gpuyard_protocol.wire.reports import REPORTS_PATH, Report
from gpuyard_provider.daemon.stats_client import StatsClient
from gpuyard_provider.model.run import Run
from gpuyard_provider.storage.journal.reports import QueuedReport, ReportQueue
from gpuyard_provider.util.log_throttle import LogThrottle

SEND_SECONDS = 0.5
_DOWN_SECONDS = 2
_FINAL_REFUSALS = (403, 413, 422)
_LONGEST_PAUSE = 600
_MAX_TRIES = 1000  # About a week of a service that answers but never indexes the task.


class StatsReporter:
    def __init__(
        self, services: Sequence[str], reports: ReportQueue, account: Account, market: MarketId
    ) -> None:
        self._services = services
        self._reports = reports
        self._client = StatsClient(account, market, timeout=10)
        self._warnings = LogThrottle()

    def queue(self, run: Run) -> None:
        fields = {"task", "fingerprint", "framework", "phase_seconds", "gpu_use"}
        try:
            report = Report.model_validate({name: getattr(run, name) for name in fields})
        except ValidationError as error:  # A clock that jumps can do that, and the run must still close.
            self._warnings.warn(f"Task {run.task} gets no report. {first_problem(error)}")
            return
        for service in self._services:
            self._reports.add(service, run.key, report.model_dump_json().encode())

    def send_due(self) -> None:
        for service in self._services:
            try:
                for report in self._reports.due(service, time.time()):
                    self._send(report)
            except httpx.HTTPError:
                self._warnings.warn(f"The stats service at {redact_url(service)} is down. Reports wait.")
                time.sleep(_DOWN_SECONDS)

    def _send(self, report: QueuedReport) -> None:
        response = self._client.post(report.service, REPORTS_PATH, "report", report.body)
        status = response.status_code
        if status in _FINAL_REFUSALS or report.tries >= _MAX_TRIES:
            self._warnings.warn(
                f"The stats service at {redact_url(report.service)} refused a report ({status})."
            )
        elif not response.is_success:
            self._reports.put_off(report, time.time() + min(2**report.tries / 2, _LONGEST_PAUSE))
            return
        self._reports.drop(report)
