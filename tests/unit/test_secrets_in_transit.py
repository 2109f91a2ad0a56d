"""A secret's way: from a .env file, and out of the log."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard import InputError
from gpuyard._request.secrets import SecretStore, read_env_file
from gpuyard_provider.worker.logs.masking import masked
from support.files import as_saved

ENV = "# keys\nexport MY_A=p$ss#1\nmy_b = 'two words' # why\n"


@pytest.mark.parametrize("content", as_saved(ENV))
def test_an_env_file_reads_the_same_however_it_is_saved(tmp_path, content):
    (tmp_path / "keys").write_bytes(content)
    store = SecretStore(str(tmp_path / "keys"))
    assert store.secrets(["MY_A", "MY_B"]) == {"MY_A": "p$ss#1", "MY_B": "two words"}


@pytest.mark.parametrize("line", ["B='hush", "B: hush", "B=\u201chush\u201d", "hush-hush"])
def test_a_bad_line_is_named_and_not_shown(tmp_path, line):
    (tmp_path / "keys").write_text(f"A=1\n\n{line}\n")
    with pytest.raises(InputError, match="line 3") as caught:
        read_env_file(tmp_path / "keys")
    assert "hush" not in str(caught.value)


@given(st.lists(st.sampled_from([b"abab", b"ab", b"abcde", b"c", b"\n"])).map(b"".join), st.integers(1, 7))
def test_masking_keeps_offsets_and_does_not_depend_on_where_chunks_break(text, size):
    hidden = ["abab", "abcde"]
    shown = b"".join(masked((text[at : at + size] for at in range(0, len(text), size)), hidden))
    assert shown == b"".join(masked([text], hidden))
    assert (len(shown), b"abab" in shown, b"abcde" in shown) == (len(text), False, False)
