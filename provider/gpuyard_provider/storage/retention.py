"""Which ended runs' files are promised to their clients, and until when."""

import shutil
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gpuyard_protocol.model.units import parse_duration, parse_size
from gpuyard_protocol.wire.archive import is_empty
from gpuyard_protocol.wire.gateway import Retention
from gpuyard_provider.config import JobsConfig
from gpuyard_provider.storage.journal.runs import RunStore
from gpuyard_provider.storage.run_files import RunFiles


@dataclass(frozen=True)
class Stored:
    key: str
    client: str
    size: int
    has_work: bool  # A result or a checkpoint with something in it.


def retention_of(jobs: JobsConfig, state: Path) -> Retention:
    size = parse_size(jobs.keep_per_client) if jobs.keep_per_client else shutil.disk_usage(state).total // 10
    return Retention(keep_seconds=parse_duration(jobs.keep_results), keep_bytes_per_client=size)


def unpromised(state: Path, runs: RunStore, per_client: int) -> list[Stored]:
    """The oldest first. A client's newest work is promised at any size, and then the newest that fit."""
    room, has_newest, over = defaultdict[str, int](lambda: per_client), set[str](), list[Stored]()
    for key in reversed(runs.closed_before(float("inf"))):
        if (stored := _stored(state, runs, key)) is None:
            continue
        if stored.has_work and stored.client not in has_newest:
            has_newest.add(stored.client)
        elif stored.size <= room[stored.client]:
            room[stored.client] -= stored.size
        else:
            over.append(stored)
    return over[::-1]


@lru_cache(maxsize=2**17)
def _stored(state: Path, runs: RunStore, key: str) -> Stored | None:
    """A closed run's files do not change. None if it has just been evicted."""
    files = RunFiles.of(state, key)
    try:
        has_work = files.checkpoint.exists() or (files.result.exists() and not is_empty(files.result))
        return Stored(key, runs.get(key).client, files.size(), has_work)
    except (IndexError, FileNotFoundError):
        return None
