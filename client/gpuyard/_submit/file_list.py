"""The files that a job would get, and those that would stay behind, as a quote shows them."""

from dataclasses import dataclass
from pathlib import Path

from gpuyard._files.selection import Reason, Selection
from gpuyard_protocol.model.spec import Input


@dataclass(frozen=True)
class SentFile:
    """A link has the path that it leads to, and no size."""

    path: str
    size: int
    link: str | None = None


@dataclass(frozen=True)
class LeftOutFile:
    """A folder's path ends in a slash. `reason` is one word, such as `credential`, and `why` explains it."""

    path: str
    reason: str
    why: str


@dataclass(frozen=True)
class FileList:
    """With no `source`, the provider downloads the one file from its URL. `left_out` is sorted by reason."""

    source: Path | None
    sent: tuple[SentFile, ...]
    left_out: tuple[LeftOutFile, ...] = ()


def local_files(selection: Selection) -> FileList:
    files = [entry for entry in selection.entries if entry.source or entry.target]
    order = {reason: place for place, reason in enumerate(Reason)}
    left_out = sorted(selection.left_out.items(), key=lambda item: order[item[1]])
    return FileList(
        selection.root,
        tuple(SentFile(entry.name, entry.size, entry.target) for entry in files),
        tuple(LeftOutFile(name, reason.name.lower(), reason.value) for name, reason in left_out),
    )


def downloaded_file(data: Input) -> FileList:
    return FileList(None, (SentFile(data.file_name, data.size),))
