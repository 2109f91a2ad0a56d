"""The snapshot of a real market that defines the version 3 document."""

import json
from pathlib import Path

REFERENCE = json.loads((Path(__file__).parents[1] / "data/stats-v3.json").read_text())


def shape(document):
    """Its keys at every level, but for those that are names."""
    rows = [
        row for gpus in document["frameworkStats"].values() for rows in gpus.values() for row in rows.values()
    ]
    return set(document), {frozenset(row) for row in document["gpuStats"].values()}, set(map(frozenset, rows))
