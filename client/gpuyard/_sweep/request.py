"""What a user asks of a sweep: a name, the settings that its jobs share, and a row for each job."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuyard._request.model import JobRequest, validate
from gpuyard._sweep.numbers import DecimalMark
from gpuyard._sweep.params import Row, read_rows, rows_of
from gpuyard_protocol.errors import InputError

Params = str | os.PathLike[str] | Iterable[Mapping[str, object]]


@dataclass(frozen=True)
class SweepRequest:
    """`source` is the CSV file that the rows are from, if there is one."""

    name: str
    settings: JobRequest
    rows: Sequence[Row]
    source: Path | None


def sweep_request(
    settings: JobRequest, params: Params, name: str | None, decimal: DecimalMark | None, *, all_rows: bool
) -> SweepRequest:
    if isinstance(params, str | os.PathLike):
        source, rows = Path(params), read_rows(Path(params), decimal, all_rows=all_rows)
    else:
        source, rows = None, rows_of(params)
    settings = validate(settings)  # A copy, as the caller may change its own before the sweep runs.
    name = name or settings.get("name") or (source.stem if source else None)
    if not name:
        raise InputError("A sweep needs a name, by which it is continued. Give it `name`.")
    if re.fullmatch(r"\s*[0-9]+\s*", name):  # The commands would take it for a job.
        raise InputError(f"A sweep's name cannot be a number, as {name} is. Give it another with --name.")
    return SweepRequest(name, settings, rows, source)
