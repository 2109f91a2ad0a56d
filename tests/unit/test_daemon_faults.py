"""Faults that must neither stall the daemon nor bill a client."""

import threading
from contextlib import closing
from unittest.mock import Mock, patch

import pytest

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.types import Ending, Reason, Status
from gpuyard_provider.daemon import executor as crew
from gpuyard_provider.daemon.stats_reporter import Reporter
from gpuyard_provider.health.check_runner import Check, Health
from gpuyard_provider.model.run import Phase
from gpuyard_provider.model.runtime import EngineError, Exit
from gpuyard_provider.plan.actions import Resume
from gpuyard_provider.plan.runs import begin_runs
from gpuyard_provider.storage.journal import Journal
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.util.threads import keep_doing
from gpuyard_provider.worker import worker
from support.snapshots import cluster, observation, run_of, task
from support.waiting import eventually

DRAINED = Ending(Reason.HANDED_BACK, "drained")


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path)) as journal:
        yield journal


@pytest.mark.parametrize(
    ("phase", "ending"),
    [("train", Ending(Reason.PROVIDER_FAILED, "checkpoint_not_saved")), ("pull", DRAINED)],
)
def test_a_hand_back_bills_no_training_whose_checkpoint_a_dead_engine_keeps(
    journal, tmp_path, monkeypatch, phase, ending
):
    monkeypatch.setattr(worker, "OUTAGE_TIMEOUT", -1)
    journal.add(run := run_of(task(0, 0), phase=Phase.PACK, verdict=DRAINED, phase_seconds={phase: 600}))
    shop = Mock(journal=journal, state=tmp_path, conductor=None)
    shop.runtime.exists.side_effect = EngineError("It does not answer.")
    shop.caretaker.gpu_meter.mean.return_value = None
    worker.Worker(shop, run.key).work()
    assert journal.run(run.key).ending == ending


def test_a_log_copy_that_outlives_an_outage_is_not_started_again(journal, tmp_path):
    journal.add(run := run_of(task(0, 0), phase=Phase.TRAIN, launched=True, spec="{}"))
    (files := RunFiles.of(tmp_path, run.key)).folder.mkdir(parents=True)
    shop, stopped = Mock(journal=journal, state=tmp_path, conductor=None), threading.Event()
    shop.jobs.log_limit, shop.jobs.stop_grace = "1MB", "1s"
    shop.read_brief.return_value.sealed.secrets = {}

    def output(*_):
        stopped.wait(60)
        yield b"once\n"

    def exit_of(*_):
        if shop.runtime.exit.call_count == 1:
            raise EngineError("It does not answer.")
        return Exit(0, out_of_memory=False) if stopped.is_set() else None

    shop.runtime.output.side_effect, shop.runtime.exit.side_effect = output, exit_of
    shop.runtime.stop.side_effect = lambda *_: stopped.set()
    with patch.object(worker, "Keeper"):
        (follower := worker.Worker(shop, run.key)).stop()
        follower._through_outages(lambda: follower._follow(run))
    assert (files.log.read_bytes(), shop.runtime.output.call_count) == (b"once\n", 1)


def test_a_chore_that_fails_has_another_turn(caplog):
    stopping = threading.Event()
    stopping.wait = Mock()
    turns = iter([Mock(side_effect=ValueError("unforeseen")), stopping.set])
    keep_doing(lambda: next(turns)(), 1, stopping)
    eventually(stopping.is_set)
    assert "unforeseen" in caplog.text


def test_a_run_that_no_report_can_describe_is_left_out(journal):
    service = "https://stats.example"
    reporter = Reporter([service], journal, Mock(), Mock())
    reporter.queue(run_of(task(0, 0), phase_seconds={"train": 10**9}))
    reporter.queue(sound := run_of(task(1, 0), phase_seconds={"train": 5}))
    assert [report.key for report in journal.due_reports(service, 1)] == [sound.key]


@pytest.mark.parametrize(
    ("error", "failing"),
    [(EngineError, {"engine"}), (Error, {"engine", "disk"})],
)
def test_a_check_does_not_fail_for_a_fault_that_it_is_not_about(error, failing):
    look = Mock(side_effect=error("It is down."))
    health = Health([Check("engine", look, 5, unrelated=()), Check("disk", look, 5)], Mock())
    assert {name for name in ("engine", "disk") if not health.look(name)} == failing
    assert {finding.check for finding in health.findings} == failing


def test_a_check_that_can_never_run_says_why_no_cluster_opens(monkeypatch):
    monkeypatch.setattr("gpuyard_provider.health.check_runner.FIRST_FINDING_SECONDS", 0)
    health = Health([Check("network", Mock(side_effect=EngineError("It is forbidden.")), 5)], Mock())
    assert not health.look("network")
    assert health.troubles() == {None: "It is forbidden."}


@pytest.mark.parametrize("fault", [OSError("nft is gone"), KeyError("odd")])
def test_a_check_that_raises_does_not_keep_its_last_pass(fault):
    health = Health([Check("network", Mock(side_effect=["fine", fault]), 5)], Mock())
    assert (health.look("network"), health.look("network")) == (True, False)
    assert "The network check cannot run" in health.troubles()[None]


def test_a_check_that_can_no_longer_run_does_not_keep_its_last_pass(monkeypatch):
    down = EngineError("It is forbidden.")
    health = Health([Check("network", Mock(side_effect=["fine", down, down]), 5)], Mock())
    assert (health.look("network"), health.look("network")) == (True, True)
    monkeypatch.setattr("gpuyard_provider.health.check_runner.FIRST_FINDING_SECONDS", 0)
    assert not health.look("network")


def test_a_check_that_hangs_does_not_keep_its_last_pass(monkeypatch):
    monkeypatch.setattr("gpuyard_provider.health.check_runner.CHECK_TIMEOUT", -1)
    meanwhile = []
    health = Health([Check("disk", lambda: meanwhile.append(health.troubles()) or "fine", 5)], Mock())
    health.look("disk")
    health.look("disk")
    assert "hangs" in meanwhile[1][None]
    assert health.troubles() == {}


def test_a_task_that_a_lost_journal_began_is_not_run_again():
    seen = observation([cluster(0)], [task(0, 0, status=Status.TRAINING)])
    [begin] = begin_runs(seen)
    assert begin.run.verdict == Ending(Reason.PROVIDER_FAILED, "run_lost")


def test_a_run_whose_worker_dies_each_time_ends(journal, monkeypatch):
    monkeypatch.setattr(crew, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(crew, "MAX_HOLD_UPS", 2)
    journal.add(run := run_of(task(0, 0)))
    threads = crew.Crew(Mock(journal=journal), Mock(), Mock())
    with patch.object(crew, "Worker") as made:
        made.return_value.work.side_effect = OSError("Input/output error")
        for _ in range(3):
            assert journal.run(run.key).ending is None
            threads.perform(Resume(run.key))
            eventually(lambda: not threads.working())
    assert journal.run(run.key).ending == Ending(Reason.PROVIDER_FAILED, "daemon_error")
