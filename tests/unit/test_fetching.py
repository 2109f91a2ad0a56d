"""Which attempt a fetch takes, and what it will not take from a gateway."""

import hashlib
import shutil
from contextlib import closing
from unittest.mock import Mock

import httpx
import pytest

from gpuyard import GatewayError, ResultError
from gpuyard._io import gateway as _gateway
from gpuyard._io.channel import DownError, NothingThereError
from gpuyard._progress import unseen
from gpuyard._track import results as _results
from gpuyard._track.retention import kept_until
from gpuyard_protocol.local.keys import new_key
from gpuyard_protocol.model.types import Ending, MarketId, Profile, Reason
from gpuyard_protocol.wire.archive import EMPTY_DIGEST
from support.archives import entry, tar_of
from support.snapshots import CLIENT, task

WORK = tar_of(entry("work", b"paid for"))
DIGEST = hashlib.sha256(WORK).hexdigest()
DOWN, NOTHING = DownError("It is down."), NothingThereError("It has none.")


@pytest.fixture
def attempts(monkeypatch):
    """Makes a job's ended tasks, each from its ending and from what its provider does when asked."""
    monkeypatch.setattr(_results, "time", Mock())

    def attempts(*given):
        def download(answer, target):
            if isinstance(answer, Exception):
                raise answer
            target.write_bytes(answer)

        def channels_of(_, one):
            return [lambda: Mock(download=lambda _, target, __: download(given[one.index][1], target))]

        monkeypatch.setattr(_results, "channels_of", channels_of)
        return {task(n, 0, job=0, attempt=n + 1, reason=end.reason): end for n, (end, _) in enumerate(given)}

    return attempts


@pytest.mark.parametrize(
    "last",
    [
        (Ending(Reason.UNMATCHED), NOTHING),
        (Ending(Reason.LOST), DOWN),
        (Ending(Reason.JOB_FAILED, result_digest=EMPTY_DIGEST), tar_of()),
    ],
)
def test_an_earlier_attempts_result_is_fetched_if_the_last_has_none(attempts, tmp_path, last):
    endings = attempts((Ending(Reason.HANDED_BACK, result_digest=DIGEST), WORK), last)
    fetched = _results.fetch_result(Mock(), endings, tmp_path / "out")
    assert (fetched.task.attempt, fetched.is_on_chain) == (1, True)
    assert (tmp_path / "out/work").read_text() == "paid for"


def test_a_result_that_was_packed_after_the_end_on_chain_can_be_fetched(attempts, tmp_path):
    endings = attempts((Ending(Reason.TIME_LIMIT, "slow_packing"), WORK))
    assert not _results.fetch_result(Mock(), endings, tmp_path / "out").is_on_chain
    assert (tmp_path / "out/work").exists()


def test_the_newest_checkpoint_that_can_be_had_is_fetched(attempts, tmp_path, caplog):
    tasks = attempts(*[(Ending(Reason.HANDED_BACK), one) for one in (tar_of(), WORK, DOWN, NOTHING)])
    session = Mock(account=Mock(address=CLIENT))
    assert _results.fetch_checkpoint(session, list(tasks), tmp_path / "out").task.attempt == 2
    assert "Attempt 3 may have left a newer" in caplog.text


def test_job_0_of_another_market_is_not_merged_into_the_first(attempts, tmp_path):
    def fetch(content):
        endings = attempts(
            (Ending(Reason.FINISHED, result_digest=hashlib.sha256(content).hexdigest()), content)
        )
        return _results.fetch_result(Mock(), endings, tmp_path / "job-0")

    assert [fetch(WORK).others, fetch(WORK).others] == [0, 0]
    with pytest.raises(ResultError, match="holds another result"):
        fetch(other := tar_of(entry("other", b"1")))
    assert [path.name for path in (tmp_path / "job-0").iterdir()] == ["work"]
    (tmp_path / "job-0/work").rename(tmp_path / "job-0/notes")
    assert fetch(other).others == 1
    shutil.rmtree(tmp_path / "job-0")
    assert [fetch(tar_of(entry("a"), entry("work"))).others for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("headers", "error", "words"),
    [
        ({}, GatewayError, "does not say how large"),
        ({"Content-Length": "5", "Transfer-Encoding": "chunked"}, GatewayError, "does not say how large"),
        ({"Content-Length": str(2**60)}, ResultError, "Make room"),
    ],
)
def test_a_result_without_end_is_refused_before_a_byte_is_written(
    tmp_path, monkeypatch, headers, error, words
):
    class Body(httpx.SyncByteStream):
        def __iter__(self):
            pytest.fail("The body was read.")

    monkeypatch.setattr(_gateway, "_trust_only", lambda *_: False)
    gateway = _gateway.Gateway(Profile("https://127.0.0.1:1", ""), MarketId(1, CLIENT), new_key(), 0)
    gateway.close()
    transport = httpx.MockTransport(lambda _: httpx.Response(200, headers=headers, stream=Body()))
    gateway._http = httpx.Client(transport=transport)
    with closing(gateway), pytest.raises(error, match=words):
        gateway.download("result", tmp_path / "part", unseen)
    assert not (tmp_path / "part").exists()


def test_a_gateway_that_is_too_old_to_say_how_long_it_keeps_files_is_no_error(monkeypatch):
    monkeypatch.setattr(
        "gpuyard._track.retention.open_gateway", Mock(return_value=Mock(kept=Mock(side_effect=NOTHING)))
    )
    assert kept_until(Mock(account=Mock(address=CLIENT)), task(0, 0, reason=Reason.FINISHED)) is None
