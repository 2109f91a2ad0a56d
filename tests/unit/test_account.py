"""Our account signs exactly as eth-account does."""

import eth_account
import pytest
from eth_account.messages import encode_defunct
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from gpuyard_protocol.local.account import Account, message_signer
from gpuyard_protocol.local.keys import new_key

KEYS = st.integers(1, 2**255).map(lambda number: number.to_bytes(32))
AMOUNTS = st.integers(0, 2**128)
FEES = st.fixed_dictionaries({"gasPrice": AMOUNTS}) | st.fixed_dictionaries(
    {"maxFeePerGas": AMOUNTS, "maxPriorityFeePerGas": AMOUNTS}
)
FIELDS = st.fixed_dictionaries(
    {"chainId": st.integers(1, 2**53), "nonce": st.integers(0, 2**32), "gas": AMOUNTS, "value": AMOUNTS},
    optional={
        "to": KEYS.map(lambda key: Account(key).address) | st.just("0x" + "00" * 20),
        "data": st.binary(max_size=300).map(lambda data: "0x" + data.hex()),
    },
)


@given(KEYS, FIELDS, FEES)
def test_a_transaction_has_the_same_bytes(key, fields, fees):
    theirs = eth_account.Account.sign_transaction(fields | fees, key).raw_transaction
    assert Account(key).sign_transaction(fields | fees) == theirs


@given(KEYS, st.text())
@hypothesis_settings(max_examples=30)
def test_a_message_has_the_same_signature_and_signer(key, text):
    theirs = eth_account.Account.from_key(key)
    signature = Account(key).sign_message(text)
    assert signature == theirs.sign_message(encode_defunct(text=text)).signature
    assert message_signer(text, signature) == Account(key).address == theirs.address
    assert message_signer(text, signature[:-1] + bytes([signature[-1] - 27])) == theirs.address
    assert message_signer(text + ".", signature) != theirs.address


@pytest.mark.parametrize(
    "signature", [bytes(65), b"\xff" * 64 + b"\x1b", b"\1" * 64 + b"\x05", b"\1" * 64 + b"\xff", b"\1\x1b"]
)
def test_what_no_key_could_sign_has_no_signer(signature):
    assert message_signer("text", signature) is None


def test_an_account_does_not_print_its_key():
    account = new_key()
    assert repr(account) == "Account()"
