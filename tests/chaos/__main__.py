import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from chaos.run import run_chaos

parser = argparse.ArgumentParser(
    "scripts/chaos", description="The seed fixes the faults, but not their timing."
)
parser.add_argument("--jobs", type=int, default=500)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--dir", type=Path, help="keep the logs and journals in this new folder")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    folder = arguments.dir or Path(scratch)
    os.environ["GPUYARD_HOME"] = str(folder / "home")
    figures, violations = run_chaos(folder, arguments.jobs, arguments.seed)
print(json.dumps(figures, indent=2))
print("\n".join(violations) or "Every promise held.")
sys.exit(bool(violations))
