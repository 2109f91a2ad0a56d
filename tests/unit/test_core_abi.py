import hashlib
import json
from importlib import resources
from pathlib import Path

import pytest

from gpuyard_protocol.chain.abi.reverts import MESSAGES

CORE = json.loads((Path(__file__).parents[2] / "examples/core-abi.json").read_text())
ARTIFACTS = resources.files("gpuyard_protocol.chain") / "artifacts"
SCHEDULER = json.loads((ARTIFACTS / "Scheduler.json").read_text())


def test_the_core_abi_never_changes():
    digest = hashlib.sha256(json.dumps(CORE, sort_keys=True).encode()).hexdigest()
    assert digest == "5c962c5aa28e63213ccdd6312834b84708dac431ccec697a418231675270f588"


@pytest.mark.parametrize("entry", CORE, ids=lambda entry: entry["name"])
def test_the_contract_has_each_core_entry_field_by_field(entry):
    assert [found for found in SCHEDULER["abi"] if found.get("name") == entry["name"]] == [entry]


def test_the_contract_fits_the_chain_s_limits():
    assert len(bytes.fromhex(SCHEDULER["deployedBytecode"][2:])) <= 24_576
    assert len(bytes.fromhex(SCHEDULER["bytecode"][2:])) <= 49_152


def test_every_error_has_a_message_that_its_values_fill():
    errors = {entry["name"]: entry["inputs"] for entry in SCHEDULER["abi"] if entry["type"] == "error"}
    assert errors.keys() == MESSAGES.keys()
    for name, inputs in errors.items():
        assert MESSAGES[name].format(**{field["name"]: 1 for field in inputs}).endswith(".")
