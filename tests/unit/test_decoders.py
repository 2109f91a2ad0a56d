"""Our decoders and our fingerprint, against eth-abi."""

import json
from importlib import resources

import pytest
from eth_abi import encode
from eth_utils import keccak, to_checksum_address
from eth_utils.abi import collapse_if_tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard_protocol.chain.abi.decoders import struct_decoder
from gpuyard_protocol.chain.contract.fingerprints import fingerprint

ABI = json.loads(resources.files("gpuyard_protocol.chain").joinpath("artifacts/Scheduler.json").read_text())[
    "abi"
]
SHAPES = [fields for entry in ABI for side in ("inputs", "outputs") if (fields := entry.get(side))]
ADDRESSES = st.binary(min_size=20, max_size=20).map(to_checksum_address)


def values(field, kind):
    if kind.endswith("[]"):
        return st.lists(values(field, kind[:-2]), max_size=2)
    if kind == "tuple":
        return st.tuples(*(values(part, part["type"]) for part in field["components"]))
    if kind.startswith("uint"):
        return st.integers(0, 2 ** int(kind[4:]) - 1)
    plain = {
        "address": ADDRESSES,
        "bool": st.booleans(),
        "string": st.text(),
        "bytes": st.binary(max_size=70),
    }
    return plain[kind] if kind in plain else st.binary(min_size=int(kind[5:]), max_size=int(kind[5:]))


def unnamed(value):
    if isinstance(value, dict):
        return tuple(map(unnamed, value.values()))
    return list(map(unnamed, value)) if isinstance(value, list) else value


@settings(max_examples=300)
@given(st.sampled_from(SHAPES), st.data())
def test_whatever_the_contract_can_say_is_read_back(fields, data):
    given_values = data.draw(values({"components": fields}, "tuple"))
    encoded = encode([collapse_if_tuple(field) for field in fields], given_values)
    assert unnamed(struct_decoder(fields)(encoded, 0)) == given_values


@pytest.mark.parametrize("kind", ["bytes", "string[]", "uint256[]"])
@pytest.mark.parametrize("words", [[], [32], [2**255], [32, 2**255], [32, 1]])
def test_data_that_points_past_its_end_is_refused(kind, words):
    with pytest.raises(ValueError, match="cut short"):
        struct_decoder([{"name": "x", "type": kind}])(b"".join(word.to_bytes(32) for word in words), 0)


@given(ADDRESSES, st.integers(0, 2**32 - 2), st.text(), st.text(), st.binary(max_size=99))
def test_the_fingerprint_is_that_of_the_standard_encoding(client, cluster, data_image, train_image, spec):
    work = keccak(encode(["string", "string", "bytes"], [data_image, train_image, spec]))[:4]
    expected = keccak(encode(["address", "uint32", "bytes4"], [client, cluster + 1, work]))[:8].hex()
    assert fingerprint(client, cluster, data_image, train_image, spec) == expected
