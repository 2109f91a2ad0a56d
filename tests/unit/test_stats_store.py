import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.events import Log, StartRun, TaskAssigned, TaskEnded, TaskSubmitted
from gpuyard_protocol.model.gpus import parse_gpu
from gpuyard_protocol.model.types import Ending, Reason, Terms
from gpuyard_protocol.wire.reports import Report
from gpuyard_stats import schema
from gpuyard_stats.database import VERSION_TABLE, Database, DatabaseError
from gpuyard_stats.document import Tally
from gpuyard_stats.store import Checkpoint, Store

CLIENT, PROVIDER, OTHER = ("0x" + digit * 40 for digit in "123")


@pytest.fixture
def database(tmp_path):
    with closing(Database(str(tmp_path / "new folder" / "50%?.db"))) as database:
        yield database


@pytest.fixture
def store(database):
    return Store(database, "chain", "scheduler")


def submitted(task=0, spec=b""):
    return [TaskSubmitted(task, CLIENT, 1, parse_gpu("t4")[0], Terms(0, 60), (), spec)]


def assigned(task=0, provider=PROVIDER):
    return [TaskAssigned(task, 2, 0, 0), StartRun(task, provider, "", "team/image")]


def ended(task=0, reason=Reason.FINISHED):
    return [TaskEnded(task, 3, Ending(reason))]


def mine(store, block, events):
    store.apply(block, Checkpoint(block, "hash"), [Log(block, "hash", event) for event in events])


def report(store, framework):
    store.add_report(
        PROVIDER, Report(task=0, fingerprint=store.assignment(0).fingerprint, framework=framework)
    )


def frameworks(store):
    return [tally.framework for tally in store.figures().tallies]


@pytest.mark.parametrize("reason", Reason)
def test_which_endings_are_runs(store, reason):
    mine(store, 1, submitted() + assigned() + ended(reason=reason))
    run = Tally("unknown", "t4", "image", 1, int(reason is Reason.FINISHED))
    counts = reason.label not in ("cancelled", "declined", "handed_back")
    assert store.figures().tallies == ((run,) if counts else ())


def test_a_task_that_is_live_or_was_never_assigned_is_no_run(store):
    mine(store, 1, submitted(0) + assigned(0) + submitted(1) + ended(1, Reason.UNMATCHED))
    assert store.figures().tallies == ()


@pytest.mark.parametrize(
    ("spec", "label", "framework"),
    [
        (b'{"framework":"Spec"}', "Label", "spec"),
        (b"", "Label", "label"),
        (b"", "?", "image"),
        (b"", None, "image"),
    ],
)
def test_the_spec_wins_over_the_label_and_the_label_over_the_image(store, spec, label, framework):
    mine(store, 1, submitted(spec=spec) + assigned() + ended())
    report(store, label)
    assert frameworks(store) == [framework]


def test_the_first_report_stands_however_many_race_it(store):
    mine(store, 1, submitted() + assigned() + ended())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: report(store, "first"), range(16)))
    report(store, "second")
    assert store.figures().tallies == (Tally("unknown", "t4", "first", 1, 1),)


@pytest.mark.parametrize(
    ("spec", "provider", "framework"),
    [(b"", PROVIDER, "label"), (b"{}", PROVIDER, "image"), (b"", OTHER, "image")],
)
def test_after_a_reorg_a_report_holds_only_for_the_same_work_and_provider(store, spec, provider, framework):
    mine(store, 1, submitted() + assigned() + ended())
    report(store, "label")
    store.rewind(None)
    mine(store, 2, submitted(spec=spec) + assigned(provider=provider) + ended())
    assert frameworks(store) == [framework]


def test_a_range_that_fails_leaves_no_trace(store):
    mine(store, 1, submitted() + assigned() + ended())
    before = store.figures()
    with pytest.raises(DatabaseError):
        store.apply(1, Checkpoint(2, "hash"), [Log(2, "hash", event) for event in submitted() + ended() * 2])
    assert store.figures() == before


def test_a_range_can_speak_of_many_earlier_tasks(store):
    mine(store, 1, [event for task in range(1100) for event in submitted(task)])
    mine(store, 2, [event for task in range(1100) for event in assigned(task) + ended(task)])
    assert store.figures().tallies[0].runs == 1100


def test_only_recent_checkpoints_are_kept(store):
    for block in range(300):
        mine(store, block, [])
    assert [checkpoint.block for checkpoint in store.checkpoints()] == list(range(299, 43, -1))


def test_the_migrations_build_the_schema(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_a_path_and_its_url_are_one_database(tmp_path):
    with closing(Database(str(tmp_path / "a.db"))) as first:
        mine(Store(first, "chain", "scheduler"), 7, [])
    with closing(Database(f"sqlite:///{tmp_path}/a.db")) as second:
        assert Store(second, "chain", "scheduler").figures().block == 7


@pytest.mark.parametrize("market", [("other", "scheduler"), ("chain", "other")])
def test_a_database_of_another_market_is_refused(store, database, market):
    with pytest.raises(Error, match="another market"):
        Store(database, *market)


def test_a_database_of_a_newer_release_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(Error, match="newer gpuyard"):
        Database(database.name)


@pytest.mark.parametrize(
    ("location", "words"),
    [
        ("text", "not a database"),
        ("text/stats.db", "Cannot use"),
        (".", "Cannot use"),
        ("foreign.db", "another program"),
        ("", "must be a file"),
        ("sqlite://", "must be a file"),
        ("nosuch://user:secret@127.0.0.1/stats?password=secret", "Cannot use"),
        ("nosuch://user:secret@127.0.0.1:port/stats", "not valid"),
    ],
)
def test_an_unusable_database_is_one_line_with_no_password(tmp_path, monkeypatch, location, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("Some notes.\n" * 100)
    with closing(sqlite3.connect("foreign.db")) as foreign:
        foreign.execute("CREATE TABLE notes (line)")
    with pytest.raises(Error, match=words) as raised:
        Database(location)
    assert "\n" not in str(raised.value) and "secret" not in str(raised.value)
