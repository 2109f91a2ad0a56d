import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_listed_fault_still_changes_one_line_of_its_contract():
    faults = runpy.run_path(ROOT / "tools/mutate_contracts.py")["read_faults"]()
    assert len(faults) >= 20
    for fault in faults:
        source = (ROOT / "contracts" / fault.file).read_text()
        lines = zip(source.splitlines(), fault.applied_to(source).splitlines(), strict=True)
        assert sum(right != wrong for right, wrong in lines) == 1, fault.name
