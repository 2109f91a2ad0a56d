"""Faults that must neither stall the daemon nor bill a client."""

import threading
from contextlib import closing
from unittest.mock import Mock

import pytest

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.types import Ending, Reason, Status
from gpuyard_provider.daemon import executor
from gpuyard_provider.daemon.stats_reporter import StatsReporter
from gpuyard_provider.health.check_runner import Check, CheckRunner
from gpuyard_provider.model.runtime import EngineError
from gpuyard_provider.plan.actions import Resume
from gpuyard_provider.plan.runs import begin_runs
from gpuyard_provider.storage.journal import Journal
from gpuyard_provider.util.threads import run_periodically
from support.snapshots import cluster, observation, run_of, task
from support.waiting import eventually


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path)) as journal:
        yield journal


def runner_of(*checks):
    (runner := CheckRunner(Mock())).add(*checks)
    return runner


def test_a_chore_that_fails_has_another_turn(caplog):
    stopping = threading.Event()
    stopping.wait = Mock()
    turns = iter([Mock(side_effect=ValueError("unforeseen")), stopping.set])
    run_periodically(lambda: next(turns)(), 1, stopping)
    eventually(stopping.is_set)
    assert "unforeseen" in caplog.text


def test_a_run_that_no_report_can_describe_is_left_out(journal):
    service = "https://stats.example"
    reporter = StatsReporter([service], journal.reports, Mock(), Mock())
    reporter.queue(run_of(task(0, 0), phase_seconds={"train": 10**9}))
    reporter.queue(sound := run_of(task(1, 0), phase_seconds={"train": 5}))
    assert [report.key for report in journal.reports.due(service, 1)] == [sound.key]


@pytest.mark.parametrize(
    ("error", "failing"),
    [(EngineError, {"engine"}), (Error, {"engine", "disk"})],
)
def test_a_check_does_not_fail_for_a_fault_that_it_is_not_about(error, failing):
    down = Mock(side_effect=error("It is down."))
    runner = runner_of(Check("engine", down, 5, unrelated=()), Check("disk", down, 5))
    assert {name for name in ("engine", "disk") if not runner.run(name)} == failing
    assert {finding.check for finding in runner.findings} == failing


def test_a_check_that_can_never_run_says_why_no_cluster_opens(monkeypatch):
    monkeypatch.setattr("gpuyard_provider.health.check_runner.FIRST_FINDING_SECONDS", 0)
    runner = runner_of(Check("network", Mock(side_effect=EngineError("It is forbidden.")), 5))
    assert not runner.run("network")
    assert runner.troubles() == {None: "It is forbidden."}


@pytest.mark.parametrize("fault", [OSError("nft is gone"), KeyError("odd")])
def test_a_check_that_raises_does_not_keep_its_last_pass(fault):
    runner = runner_of(Check("network", Mock(side_effect=["fine", fault]), 5))
    assert (runner.run("network"), runner.run("network")) == (True, False)
    assert "The network check cannot run" in runner.troubles()[None]


def test_a_check_that_can_no_longer_run_does_not_keep_its_last_pass(monkeypatch):
    down = EngineError("It is forbidden.")
    runner = runner_of(Check("network", Mock(side_effect=["fine", down, down]), 5))
    assert (runner.run("network"), runner.run("network")) == (True, True)
    monkeypatch.setattr("gpuyard_provider.health.check_runner.FIRST_FINDING_SECONDS", 0)
    assert not runner.run("network")


def test_a_check_that_hangs_does_not_keep_its_last_pass(monkeypatch):
    monkeypatch.setattr("gpuyard_provider.health.check_runner.CHECK_TIMEOUT", -1)
    meanwhile = []
    runner = runner_of(Check("disk", lambda: meanwhile.append(runner.troubles()) or "fine", 5))
    runner.run("disk")
    runner.run("disk")
    assert "hangs" in meanwhile[1][None]
    assert runner.troubles() == {}


def test_a_task_that_a_lost_journal_began_is_not_run_again():
    seen = observation([cluster(0)], [task(0, 0, status=Status.TRAINING)])
    [begin] = begin_runs(seen)
    assert begin.run.verdict == Ending(Reason.PROVIDER_FAILED, "run_lost")


def test_a_run_whose_worker_dies_each_time_ends(journal, monkeypatch):
    monkeypatch.setattr(executor, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(executor, "MAX_HOLD_UPS", 2)
    journal.runs.add(run := run_of(task(0, 0)))
    dying = Mock(**{"work.side_effect": OSError("Input/output error")})
    others = dict.fromkeys(("runtime", "inventory", "reporter", "decisions", "warnings", "wake"), Mock())
    threads = executor.Executor(new_worker=lambda _: dying, runs=journal.runs, **others)
    for _ in range(3):
        assert journal.runs.get(run.key).ending is None
        threads.perform(Resume(run.key))
        eventually(lambda: threads.reap() or not threads.working)
    assert journal.runs.get(run.key).ending == Ending(Reason.PROVIDER_FAILED, "daemon_error")
