import pytest

from chaos.run import run_chaos


@pytest.mark.long
def test_a_short_chaos_run_breaks_no_promise(tmp_path):
    figures, violations = run_chaos(tmp_path, jobs=20, seed=1)
    assert violations == [], figures
