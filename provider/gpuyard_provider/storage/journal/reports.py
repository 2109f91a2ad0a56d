"""Reports that wait to be sent to stats services."""

from dataclasses import dataclass

from gpuyard_provider.storage.journal.database import JournalDatabase


@dataclass(frozen=True)
class QueuedReport:
    service: str
    key: str
    body: bytes
    tries: int


class ReportQueue:
    def __init__(self, database: JournalDatabase) -> None:
        self._database = database

    def add(self, service: str, key: str, body: bytes) -> None:
        self._database.execute(
            "REPLACE INTO reports (service, key, body) VALUES (?, ?, ?)", service, key, body
        )

    def due(self, service: str, now: float) -> list[QueuedReport]:
        query = "SELECT service, key, body, tries FROM reports WHERE service = ? AND due_at <= ? LIMIT 100"
        return [QueuedReport(*row) for row in self._database.execute(query, service, now)]

    def put_off(self, report: QueuedReport, until: float) -> None:
        statement = "UPDATE reports SET due_at = ?, tries = tries + 1 WHERE service = ? AND key = ?"
        self._database.execute(statement, until, report.service, report.key)

    def drop(self, report: QueuedReport) -> None:
        self._database.execute(
            "DELETE FROM reports WHERE service = ? AND key = ?", report.service, report.key
        )
