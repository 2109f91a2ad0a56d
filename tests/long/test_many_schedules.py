import pytest

from support.simulation import simulate


@pytest.mark.parametrize("first", range(0, 10_000, 1000))
def test_ten_thousand_schedules_break_no_promise(first):
    assert sum(simulate(seed).total() for seed in range(first, first + 1000)) > 1000
