"""The daemon's status, which can be read with no node and no key."""

from pathlib import Path

from gpuyard_provider.config import provider_files
from gpuyard_provider.status.records import Record, read_status


def current_status(config_path: Path | None) -> list[Record]:
    files = provider_files(config_path)
    return read_status(files.status(files.read_config()))
