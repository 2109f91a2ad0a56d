"""A data URL gives the file that a browser would save."""

import gzip
import zlib
from unittest.mock import Mock

import pytest

from gpuyard_provider.model.run import RunError
from gpuyard_provider.transfer.content_encoding import decode

ROWS = b"1,2\n" * 600_000
ZIPPED = gzip.compress(ROWS)


@pytest.mark.parametrize(
    ("name", "encoding", "sent", "saved"),
    [
        ("rows.csv", "gzip", ZIPPED, ROWS),
        ("rows.csv", "deflate", zlib.compress(ROWS), ROWS),
        ("rows.csv.gz", "", ZIPPED, ZIPPED),
        ("rows.csv.gz", "gzip", ZIPPED, ZIPPED),
        ("rows.csv.gz", "gzip", gzip.compress(ZIPPED), ZIPPED),
        ("rows.csv", "utf-8", b"1", b"1"),
    ],
    ids=range(6),
)
def test_only_the_servers_own_compression_is_undone(tmp_path, name, encoding, sent, saved):
    (download := tmp_path / "download.fill").write_bytes(sent)
    decode(download, encoding, name, Mock())
    assert [path.read_bytes() == saved for path in tmp_path.iterdir()] == [True]


@pytest.mark.parametrize(
    ("encoding", "sent"),
    [("gzip", ZIPPED[:-99]), ("deflate", zlib.compress(ROWS)[:-9]), ("br", b"x")],
    ids=range(3),
)
def test_what_cannot_be_undone_never_reaches_the_job(tmp_path, encoding, sent):
    (download := tmp_path / "download.fill").write_bytes(sent)
    with pytest.raises(RunError, match=encoding):
        decode(download, encoding, "rows.csv", Mock())


def test_a_bomb_meets_the_jobs_limit_as_it_grows(tmp_path):
    (download := tmp_path / "download.fill").write_bytes(ZIPPED)
    with pytest.raises(OverflowError):
        decode(download, "gzip", "rows.csv", Mock(side_effect=[None, OverflowError]))
    assert list(tmp_path.iterdir()) == [download]
