import pytest

from gpuyard import InputError
from gpuyard._request.secrets import read_env_file


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r'"C:\new\table"', r"C:\new\table"),
        (r"'C:\new\'", "C:\\new\\"),
        (r'"\\server\share\"', "\\\\server\\share\\"),
        (r"C:\new", r"C:\new"),
        (r'"{\"a\": 1}"', '{"a": 1}'),
        ('"$HOME ${B} #1" # why', "$HOME ${B} #1"),
        ('"one\ntwo"', "one\ntwo"),
        ("#a=b#c d # why", "#a=b#c d"),
        (" # nothing", ""),
        ("''", ""),
    ],
)
def test_a_value_stays_as_it_is_written(tmp_path, written, value):
    (tmp_path / "keys").write_text(f'BARE\nexport D={written}\n\n  B = "2"')
    assert read_env_file(tmp_path / "keys") == {"D": value, "B": "2"}


def test_a_quote_that_is_not_closed_does_not_take_in_the_next_line(tmp_path):
    (tmp_path / "keys").write_text('A=1\nB="hush\nC="3"\n')
    with pytest.raises(InputError, match="line 2: "):
        read_env_file(tmp_path / "keys")
