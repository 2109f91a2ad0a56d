"""Fails unless the forge tests run every line of the contracts."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def measure() -> list[str]:
    with tempfile.NamedTemporaryFile("r") as report:
        # The invariant tests are slow under a tracer, and the others must reach every line without them.
        command = ["forge", "coverage", "--no-match-path", "tests/forge/invariants/*", "--fuzz-runs", "16"]
        done = subprocess.run(
            [*command, "--report", "lcov", "--report-file", report.name],
            cwd=ROOT,
            env=os.environ | {"FROM_SOURCE": "true"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return report.read().splitlines()


def main() -> None:
    source, lines, missed = "", 0, []
    for record in measure():
        kind, _, value = record.partition(":")
        if kind == "SF":
            source = value
        elif source.startswith("contracts/") and kind == "DA":
            line, hits = value.split(",")
            lines += 1
            if hits == "0":
                missed.append(f"{source}:{line}")
    if missed or not lines:
        sys.exit("No test runs " + (", ".join(missed) or "any line"))
    print(f"The tests run all {lines} lines of the contracts.")


if __name__ == "__main__":
    main()
