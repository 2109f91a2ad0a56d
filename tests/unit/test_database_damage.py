import stat
from contextlib import closing

import pytest

from gpuyard_protocol.errors import Error
from gpuyard_protocol.local.database import DamagedError, Database, set_aside

MIGRATIONS = ["CREATE TABLE notes (text TEXT)"]
DAMAGE = {
    "no database": lambda content: b"garbage " * 600,
    "cut short": lambda content: content[:5000],
    "a page overwritten": lambda content: content[:4096] + b"\xff" * 4096 + content[8192:],
}


@pytest.fixture(params=DAMAGE)
def damaged(request, tmp_path):
    with closing(Database(path := tmp_path / "notes.sqlite", MIGRATIONS)) as database:
        database.execute("INSERT INTO notes VALUES (?)", "x" * 20000)
    path.write_bytes(DAMAGE[request.param](path.read_bytes()))
    return path


def test_damage_has_its_own_error_and_can_be_set_aside(damaged):
    content = damaged.read_bytes()
    with pytest.raises(DamagedError), closing(Database(damaged, MIGRATIONS)) as database:
        database.check()
    assert set_aside(damaged).read_bytes() == content
    with closing(Database(damaged, MIGRATIONS)) as database:
        database.check()


def test_a_file_that_can_be_rebuilt_is_replaced_once_for_all_who_have_it_open(damaged, caplog):
    first, second = (Database(damaged, MIGRATIONS, replace_damaged=True) for _ in range(2))
    with closing(first), closing(second):
        first.execute("INSERT INTO notes VALUES ('new')")
        assert [row["text"] for row in second.execute("SELECT * FROM notes")] == ["new"]
    assert caplog.text.count("set aside") == 1


def test_other_errors_are_not_damage(tmp_path):
    (path := tmp_path / "folder.sqlite").mkdir()
    with pytest.raises(Error) as raised:
        Database(path, MIGRATIONS, replace_damaged=True)
    assert not isinstance(raised.value, DamagedError) and path.is_dir()


def test_only_its_owner_can_read_it_even_if_others_could(tmp_path):
    (path := tmp_path / "notes.sqlite").touch(0o644)
    with closing(Database(path, MIGRATIONS)):
        modes = {stat.S_IMODE(one.stat().st_mode) for one in tmp_path.glob("notes.*") if one.stat().st_size}
    assert modes == {0o600}
