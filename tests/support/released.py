"""The release that today's code must carry on from: what it stored, and its code."""

from pathlib import Path

COMMIT = "bdf50ba"
SAMPLES = Path(__file__).parents[1] / "data/released"
