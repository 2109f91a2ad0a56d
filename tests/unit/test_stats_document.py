from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard_stats.document import Figures, Refresh, Tally, build_document
from gpuyard_stats.formulas import success_rate, wilson_lower_bound


@pytest.mark.parametrize(
    ("successes", "runs", "rate", "bound"),
    [
        (20593, 41664, 0.49426363287250386, 0.48946354547376364),
        (7, 32, 0.21875, 0.11023696931531854),
        (0, 11, 0, 0),
        (0, 0, 0, 0),
    ],
)
def test_the_formulas_give_the_figures_of_version_3(successes, runs, rate, bound):
    assert success_rate(successes, runs) == rate
    assert wilson_lower_bound(successes, runs) == pytest.approx(bound, rel=1e-12, abs=0)


@given(st.integers(1, 10**7), st.integers(0, 10**7))
def test_the_bound_lies_between_zero_and_the_rate(successes, failures):
    runs = successes + failures
    assert 0 < wilson_lower_bound(successes, runs) < success_rate(successes, runs)


def test_the_document_has_the_keys_and_nesting_of_version_3():
    figures = Figures(9, ("t4", "cpu"), (Tally("vision", "t4", "jax", 32, 7),))
    refresh = Refresh(datetime(2030, 1, 2, tzinfo=UTC), None, "The node is busy.")
    row = {
        "framework": "jax",
        "modelCount": 32,
        "successCount": 7,
        "successRate": 0.21875,
        "wilsonLowerBound": pytest.approx(0.110236969),
        "officialConfigValid": False,
        "officialConfigError": "no_preset",
    }
    assert build_document(figures, refresh).model_dump(by_alias=True) == {
        "version": 3,
        "frameworkStats": {"vision": {"t4": {"jax": row}}},
        "supportedGpus": ["cpu", "t4"],
        "taskTypes": ["vision"],
        "frameworkAttemptedAt": "2030-01-02T00:00:00.000000+00:00",
        "frameworkUpdatedAt": None,
        "frameworkError": "The node is busy.",
    }
