"""What each task that this machine has had was paid."""

from gpuyard_provider.storage.journal.database import JournalDatabase

_DEEPEST_REORG = 64


class EarningsLedger:
    def __init__(self, database: JournalDatabase) -> None:
        self._database = database

    def record(self, task: int, paid: int, block: int) -> None:
        """Does nothing for a task that this machine never had."""
        self._database.execute(
            "UPDATE earnings SET paid = ?, block = ? WHERE task = ?", str(paid), block, task
        )

    def doubt_recent(self) -> None:
        """A task that is mined again after a reorg ends at another time, and is paid another amount."""
        statement = "UPDATE earnings SET paid = NULL WHERE block > (SELECT max(block) FROM earnings) - ?"
        self._database.execute(statement, _DEEPEST_REORG)

    def by_task(self) -> dict[int, int | None]:
        """None where the pay is not on record."""
        rows = self._database.execute("SELECT task, paid FROM earnings")
        return {row["task"]: None if row["paid"] is None else int(row["paid"]) for row in rows}
