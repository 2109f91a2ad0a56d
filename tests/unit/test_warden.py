"""The warden's watch on clients that owe files, and on jobs that have been told to stop."""

import hashlib
import time
from contextlib import closing
from unittest.mock import Mock

import pytest

from gpuyard_protocol.model.spec import Input
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_provider.config import JobsConfig
from gpuyard_provider.model.run import Phase
from gpuyard_provider.storage import input_cache as cache
from gpuyard_provider.storage.journal import Journal
from gpuyard_provider.worker import limits as warden
from gpuyard_provider.worker import missing_inputs as attendance
from support.snapshots import CLIENT, run_of, task

CODE = Input(digest=hashlib.sha256(b"code").hexdigest(), size=4)


@pytest.fixture
def shop(tmp_path):
    """With the ten minutes that older configs have written in them."""
    with closing(Journal(tmp_path)) as journal:
        shop = Mock(
            journal=journal, state=tmp_path, cache=cache.Cache(tmp_path), jobs=JobsConfig(input_wait="10m")
        )
        shop.read_brief.return_value.sealed.manifest_url = None
        shop.caretaker.engine.folder = tmp_path
        shop.caretaker.disk_is_full.return_value = False
        shop.caretaker.gateway_missed_clients.return_value = False
        yield shop


@pytest.fixture
def causes_at(shop, monkeypatch):
    """Patrols, that many seconds after a run was assigned whose image is still being pulled."""
    clock = Mock(time=time.time)
    monkeypatch.setattr(attendance, "time", clock)
    monkeypatch.setattr(cache, "time", clock)
    shop.journal.add(run_of(task(0, 0), uploads=(CODE,), spec="{}"))
    watch = warden.Warden(shop)

    def causes_at(seconds):
        clock.monotonic.return_value = 1000 + seconds
        watch.patrol()
        return [halt.cause for halt in watch.halts.values()]

    assert not causes_at(0)
    return causes_at


def test_a_client_that_has_gone_pays_for_under_a_minute(causes_at):
    assert [causes_at(seconds) for seconds in (25, 35, 36)] == [[], ["input_missing"], ["input_missing"]]


def test_an_upload_that_could_not_arrive_is_not_the_client_s_to_pay(shop, causes_at):
    shop.caretaker.gateway_missed_clients.return_value = True
    assert [causes_at(seconds) for seconds in (25, 35)] == [[], ["gateway_unreachable"]]


def test_a_client_is_present_while_it_sends_any_jobs_files_and_no_longer(shop, causes_at):
    for seconds in range(20, 200, 20):
        assert not causes_at(seconds)
        shop.cache.note_heard(CLIENT)
    causes_at(200)
    shop.cache.note_heard("another client")
    assert causes_at(215) == ["input_missing"]


def test_a_job_with_a_bucket_waits_for_no_client(shop, causes_at):
    shop.read_brief.return_value.sealed.manifest_url = "https://bucket.example/manifest"
    shop.journal.change(shop.journal.open_runs()[0].key, uploads=None)
    causes_at(1)
    shop.journal.change(shop.journal.open_runs()[0].key, uploads=(CODE,))
    assert [causes_at(2), causes_at(999)] == [[], []]


@pytest.mark.parametrize("content", [b"code", b"torn"])
def test_an_upload_that_a_dead_daemon_did_not_check_is_checked(shop, causes_at, content):
    with shop.cache.writing(CLIENT, CODE.digest) as part:
        part.write_bytes(content)
    assert not causes_at(999)
    shop.cache.finish(CLIENT, CODE.digest, CODE.size)
    assert shop.cache.has(CLIENT, CODE.digest) is (content == b"code")
    assert shop.cache.arrived(CLIENT, CODE.digest) == 0


def test_a_job_over_its_share_may_save_its_work_but_not_write_its_share_again(shop, monkeypatch):
    verdict = Ending(Reason.JOB_FAILED, "disk_full")
    shop.journal.add(
        run := run_of(task(0, 0), phase=Phase.TRAIN, launched=True, signalled=True, verdict=verdict)
    )
    shop.machine.limits.return_value.disk = 100
    watch = warden.Warden(shop)
    for free in (1000, 920, 880):
        shop.runtime.stop.assert_not_called()
        monkeypatch.setattr(warden, "free_space", lambda _, free=free: free)
        watch.patrol()
    shop.runtime.stop.assert_called_once_with(run.key, Phase.TRAIN, 0)
