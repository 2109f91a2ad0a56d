import io
import subprocess
import tarfile
from contextlib import closing, suppress
from tarfile import DIRTYPE, FIFOTYPE, LNKTYPE, SYMTYPE
from unittest.mock import Mock

import pytest
from hypothesis import given as for_any
from hypothesis import strategies as st

from gpuyard_protocol.errors import ResultError
from gpuyard_protocol.wire.archive import Writer, relay
from gpuyard_protocol.wire.unpacking import unpack
from support.archives import entry, link, tar_of


@pytest.fixture
def tar(tmp_path):
    def tar(*entries):
        (tmp_path / "given.tar").write_bytes(tar_of(*entries))
        return tmp_path / "given.tar"

    return tar


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("../outside/x", {}),
        ("{tmp}/outside/x", {}),
        ("x", {"type": SYMTYPE, "linkname": ".."}),
        *[
            ("d/x", {"type": SYMTYPE, "linkname": target})
            for target in ("", "/etc", "//etc", "../..", "./../../to", "a/../..", "a/..", "x" * 256)
        ],
        *[
            ("x", {"type": LNKTYPE, "linkname": target})
            for target in ("mine", "x", "../to/mine", "/etc/passwd")
        ],
        ("here/x", {"type": SYMTYPE, "linkname": ".."}),
        ("x", {"type": FIFOTYPE}),
        ("first", {"type": DIRTYPE}),
        *[
            (name, {})
            for name in ("first", "./first", "first/x", ".", "mine", "mine/x", "away/x", "broken", "loop")
        ],
        pytest.param("new/" + "x" * 256, {}, id="long"),
        pytest.param("x/" * 1200 + "x", {}, id="deep"),
    ],
)
def test_one_unsafe_entry_means_that_nothing_is_written(tar, tmp_path, name, attributes):
    given, folder = tar(entry("first", b"1"), entry(name.format(tmp=tmp_path), **attributes)), tmp_path / "to"
    folder.mkdir()
    (tmp_path / "outside").mkdir()
    (folder / "mine").write_text("kept")
    for mine, target in {"away": "../outside", "broken": "nothing", "loop": "loop", "here": "."}.items():
        (folder / mine).symlink_to(target)
    before = sorted(tmp_path.glob("*/*"))
    with pytest.raises(ResultError):
        unpack(given, folder)
    assert sorted(tmp_path.glob("*/*")) == before
    assert (folder / "mine").read_text() == "kept"


def test_links_that_stay_inside_are_unpacked_and_relayed(tmp_path):
    with closing(Writer(tmp_path / "packed")) as writer:
        writer.add_link("a/latest", "../step-1")
        writer.add_link("dangling", "nothing")
        writer.add_file("step-1/model", io.BytesIO(b"weights"), 7, 0o755)
        writer.add_hard_link("twin", "step-1/model")
    for _ in range(2):
        unpack(tmp_path / "packed", tmp_path / "unpacked")
    (tmp_path / "relayed").mkdir()
    subprocess.run(
        ["tar", "-x"], input=b"".join(relay(tmp_path / "packed")), cwd=tmp_path / "relayed", check=True
    )
    for folder in (tmp_path / "unpacked", tmp_path / "relayed"):
        assert (folder / "a/latest/model").read_text() == "weights"
        assert str((folder / "dangling").readlink()) == "nothing"
        assert (folder / "twin").samefile(folder / "step-1/model")
        assert (folder / "twin").stat().st_mode & 0o100


@pytest.mark.parametrize(
    "entries",
    [
        [link("a", "."), link("a/b", "..")],
        [link("a/b", ".."), link("a", ".")],
        [link("a", "d"), entry("a/x")],
        [link("d/up", ".."), link("out", "d/up/..")],
        [link("a", "b"), link("c", "a", LNKTYPE)],
    ],
)
def test_no_link_leads_out_by_way_of_another(tar, tmp_path, entries):
    with pytest.raises(ResultError):
        list(relay(given := tar(*entries)))
    with pytest.raises(ResultError):
        unpack(given, tmp_path / "to")
    assert not (tmp_path / "to").exists()


def test_no_link_leads_out_through_one_that_the_folder_had(tar, tmp_path):
    (tmp_path / "to").mkdir()
    (tmp_path / "to/away").symlink_to(tmp_path)
    with pytest.raises(ResultError, match="through a link"):
        unpack(tar(link("a", "b/away"), link("b", ".")), tmp_path / "to")
    assert [path.name for path in (tmp_path / "to").iterdir()] == ["away"]


def test_a_disk_with_no_hard_links_gets_copies(tar, tmp_path, monkeypatch):
    monkeypatch.setattr("pathlib.Path.hardlink_to", Mock(side_effect=PermissionError))
    unpack(tar(entry("a", b"1"), link("b", "a", LNKTYPE)), tmp_path / "to")
    assert (tmp_path / "to/b").read_text() == "1"


@pytest.mark.parametrize("length", [0, 100, 2000])
def test_a_cut_archive_writes_nothing(tar, tmp_path, length):
    given = tar(entry("a", b"x" * 5000))
    given.write_bytes(given.read_bytes()[:length])
    with pytest.raises(ResultError, match="not a sound archive"):
        unpack(given, tmp_path / "to")
    assert not (tmp_path / "to").exists()


def test_too_many_entries_are_refused(tar, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuyard_protocol.wire.archive.MAX_ENTRIES", 2)
    with pytest.raises(ResultError, match="more than 2 files"):
        unpack(tar(*map(entry, "abc")), tmp_path / "to")


def _sound_archive():
    return tar_of(entry("d", type=DIRTYPE), entry("d/" + "é" * 60, b"1"), entry("d/b", b"2"))[:4096]


FIELDS = st.sampled_from([0, 2, 100, 124, 125, 156, 157, 257, 345, 482])
JUNK = st.sampled_from(
    [
        b"../",
        b"/",
        b"\0",
        b"\xff" * 12,
        b"\x80\x7f",
        b"-1\0",
        b"7" * 11,
        *(bytes([one]) for one in b"0125LKSgx"),
    ]
)


@for_any(st.lists(st.tuples(st.integers(0, 6), FIELDS, JUNK), min_size=1, max_size=3))
def test_any_damage_gives_files_inside_the_folder_or_a_named_error(tmp_path_factory, changes):
    content, folder = bytearray(_sound_archive()), tmp_path_factory.mktemp("fuzz")
    for block, field, junk in changes:
        start = block * 512
        content[start + field : start + field + len(junk)] = junk
        if b"ustar" in content[start : start + 512]:  # With a wrong checksum, no field would be read.
            content[start + 148 : start + 156] = (
                b"%06o\0 " % tarfile.calc_chksums(content[start : start + 512])[0]
            )
    (source := folder / "given").write_bytes(content + bytes(1024))
    for read in (
        lambda: unpack(source, folder / "a/b"),
        lambda: list(relay(source)),
    ):
        with suppress(ResultError):
            read()
    made = {path for path in folder.rglob("*") if not path.is_relative_to(folder / "a/b")}
    assert made <= {folder / name for name in ("given", "a")}
    assert all(path.resolve().is_relative_to(folder / "a/b") for path in (folder / "a/b").rglob("*"))
