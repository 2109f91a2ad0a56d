"""The daemon's journal when its file is damaged."""

import sqlite3
from contextlib import closing

import pytest

from gpuyard_provider.model.run import Phase
from gpuyard_provider.storage.journal import Journal
from support.snapshots import run_of, task

RUNS = [run_of(task(number, 0)) for number in range(4)]


def fill(journal):
    for run in RUNS:
        journal.add(run)
    journal.close_run(RUNS[0].key, 5)
    journal.close_run(RUNS[1].key, 5)
    journal.forget(RUNS[1].key)
    journal.change(RUNS[2].key, phase=Phase.TRAIN, launched=True)
    journal.cordon(3, drain=True)
    journal.cordon(4)
    journal.uncordon(4)
    journal.cordon_host("7")
    journal.pin(1, ["a", "b"])
    journal.note_image("image", 1.5, pulled=True)
    journal.note_private_image("image", "client")


def content(journal):
    runs = sorted(journal.open_runs(), key=lambda run: run.task), journal.closed_before(9)
    images = journal.pulled_images(), journal.clients_of_private_image("image")
    return runs, journal.runs_of_task(1), journal.cordons(), journal.host_cordons(), journal.pins(), images


def garble_a_run(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE runs SET run = '{\"key' WHERE task = 2")


DAMAGE = {
    "overwritten": lambda path: path.write_bytes(b"x" * 9000),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:9000]),
    "bad pages": lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"x")),
    "bad row": garble_a_run,
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_journal_is_rebuilt_and_set_aside(tmp_path, damage):
    with closing(Journal(tmp_path)) as journal:
        fill(journal)
        before = content(journal)
    DAMAGE[damage](tmp_path / "journal.sqlite")
    with closing(Journal(tmp_path)) as journal:
        assert content(journal) == before
    assert len(list(tmp_path.glob("*.damaged-*[0-9]"))) == (damage not in ("emptied", "deleted"))


def test_a_running_daemon_follows_a_command_that_has_replaced_the_journal(tmp_path):
    with closing(Journal(tmp_path)) as daemon:
        fill(daemon)
        garble_a_run(tmp_path / "journal.sqlite")
        with closing(Journal(tmp_path)) as command:
            command.open_runs()
            command.cordon(8)
        assert daemon.cordons() == {3: True, 8: False}
        changed = daemon.change(RUNS[2].key, signalled=True)
    with closing(Journal(tmp_path)) as journal:
        assert journal.run(changed.key) == changed
