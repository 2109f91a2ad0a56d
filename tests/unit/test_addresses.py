import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.addresses import parse_address

ADDRESS = "0x5FbDB2315678afecb367f032d93F642f64180aa3"


@pytest.mark.parametrize("text", [ADDRESS, ADDRESS.lower(), ADDRESS.upper(), ADDRESS[2:], f" {ADDRESS}\r\n"])
def test_every_spelling_gives_the_checksummed_form(text):
    assert parse_address(text) == ADDRESS


def test_a_typo_fails_the_checksum():
    with pytest.raises(InputError, match="checksum"):
        parse_address(ADDRESS[:-1] + "4")


def test_a_private_key_in_the_wrong_place_is_not_echoed():
    with pytest.raises(InputError) as caught:
        parse_address("ab" * 32)
    assert "abab" not in str(caught.value)


@given(st.text(max_size=39))
def test_short_text_is_never_an_address(text):
    with pytest.raises(InputError, match="not an address"):
        parse_address(text)
