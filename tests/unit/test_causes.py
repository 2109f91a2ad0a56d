import re
from pathlib import Path

from gpuyard_protocol.model.causes import Cause

PAGE = Path(__file__).parents[2] / "docs/troubleshooting.md"


def test_the_docs_list_every_cause_and_no_other():
    cells = [line.split("|")[2] for line in PAGE.read_text().splitlines() if line.startswith("| `")]
    assert set(re.findall(r"`(\w+)`", " ".join(cells))) - {"cause"} == set(Cause)


def test_each_cause_is_a_word_that_the_chain_can_hold():
    assert all(re.fullmatch("[a-z_]{1,32}", cause) for cause in Cause)
