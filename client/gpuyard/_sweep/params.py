"""Reading a sweep's rows from its CSV file, however a spreadsheet saved it."""

import csv
import io
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gpuyard._sweep.numbers import NUMBER, DecimalMark, has_decimal_commas, read_cell
from gpuyard._sweep.odd_rows import odd_row
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.files import LineError, read_text
from gpuyard_protocol.model.spec import check_env_name
from gpuyard_protocol.model.text import quote

log = logging.getLogger("gpuyard")

MAX_ROWS = 10_000
_NO_ROWS = "a sweep needs a line of names, and a row for each job below it."
_INDEX_NAME = re.compile(r"(Unnamed: [0-9.]+)?")
_FAILED_FORMULA = re.compile(r"#(N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!|SPILL!)")
_SYSTEMS_OWN = re.compile("PATH|HOME|USER|LANG|LANGUAGE|SHELL|TERM|PWD|IFS|ENV|TZ|HOSTNAME", re.I)


@dataclass(frozen=True)
class Row:
    line: int
    values: dict[str, str]

    def env(self, defaults: Collection[str]) -> dict[str, str]:
        """A column that the job's env lacks is set in capitals too, so its letter case never matters."""
        env: dict[str, str] = {}
        for name, value in self.values.items():
            known = [name] if name in defaults else [key for key in defaults if key.upper() == name.upper()]
            names = known or ([name] if _SYSTEMS_OWN.fullmatch(name) else [name, name.upper()])
            env |= dict.fromkeys(names, value) if value else {}
        return env


def rows_of(table: Iterable[Mapping[str, object]]) -> list[Row]:
    """Rows that a program has made, numbered from 1. None is an empty cell."""
    rows = []
    for number, cells in enumerate(islice(table, MAX_ROWS + 1), 1):
        if not (isinstance(cells, Mapping) and all(isinstance(name, str) for name in cells)):
            raise InputError(f"Row {number} is not a dict of names and values.")
        if len({name.upper() for name in cells}) < len(cells):
            raise InputError(f"Row {number} has two names that differ only in their letter case.")
        rows.append(Row(number, {name: "" if cell is None else str(cell) for name, cell in cells.items()}))
    if not 1 <= len(rows) <= MAX_ROWS:
        raise InputError(f"A sweep has from 1 to {MAX_ROWS} rows.")
    return rows


def read_rows(path: Path, decimal: DecimalMark | None = None, *, all_rows: bool = False) -> list[Row]:
    """With `all_rows`, one that looks like units or totals is a job too."""
    comments: list[int] = []
    try:
        rows = _rows(read_text(path), decimal, comments)
        if not all_rows and (odd := odd_row([list(row.values.values()) for row in rows])):
            raise LineError(
                rows[odd[0]].line,
                f"this looks like a row of {odd[1]}. Delete it, or put # before it. If it is a job, add "
                "--all-rows.",
            )
    except LineError as error:
        raise InputError(f"{path}, {error}") from None
    if comments:
        lines = ", ".join(map(str, comments[:10])) + (" and others" if comments[10:] else "")
        log.warning(
            "%s: lines that start with # are not jobs: %s. If one is, put its first cell in quotes.",
            path,
            lines,
        )
    return rows


def _rows(text: str, decimal: DecimalMark | None, comments: list[int]) -> list[Row]:
    text, delimiter = _delimiter(text)
    records = list(islice(_records(text, delimiter, comments), MAX_ROWS + 2))
    if not records:
        raise LineError(1, _NO_ROWS)
    if len(records) > MAX_ROWS + 1:
        raise LineError(records[-1][0], f"a sweep has at most {MAX_ROWS} rows.")
    (top, header), *body = records
    # The names again, from files that were joined.
    body = [(line, cells) for line, cells in body if "".join(cells).upper() != "".join(header).upper()]
    while _INDEX_NAME.fullmatch(header[0]) and any(header[1:]) and all(_is_index(cells) for _, cells in body):
        header, body = header[1:], [(line, cells[1:]) for line, cells in body]  # As pandas and R write it.
    names = _names(top, header)
    _check_above(text, top, delimiter, len(names))
    if (
        body
        and len(below := list(filter(None, body[0][1]))) > len(names)
        and all(map(str.isidentifier, below))
    ):
        raise LineError(top, f"this looks like a title above the names in line {body[0][0]}. Delete it.")
    for line, cells in body:
        _check_cells(line, cells, names, f"line {top}", delimiter)
    columns = {name: at for at, name in enumerate(names) if name}
    commas = {name for name, at in columns.items() if has_decimal_commas([cells[at] for _, cells in body])}
    rows = [
        Row(
            line,
            {
                name: read_cell(cells[at], line, decimal, in_column=name in commas, in_file=bool(commas))
                for name, at in columns.items()
            },
        )
        for line, cells in body
        if any(cells)
    ]
    if not rows:
        raise LineError(1, _NO_ROWS)
    return rows


def _check_above(text: str, top: int, delimiter: str, columns: int) -> None:
    """numpy writes the names after a #. Skipping them would make the first row the names."""
    for line, written in enumerate(text.split("\n")[: top - 1], 1):
        cells = [cell.strip() for cell in written.lstrip(' #"').split(delimiter)]
        if len(cells) == columns > 1 and all(map(str.isidentifier, cells)):
            raise LineError(line, "this looks like the names, and starts with #. Remove that, or the line.")


def _is_index(cells: list[str]) -> bool:
    return len(cells) > 1 and bool(re.fullmatch("[0-9]*", cells[0]))


def _check_cells(line: int, cells: list[str], names: list[str], header: str, delimiter: str) -> None:
    if len(cells) < len(names):
        raise LineError(line, f"this has fewer cells than there are names in {header}.")
    if any(cells[len(names) :]):
        hint = " Use a point for decimals, and quote a cell that holds a comma." if delimiter == "," else ""
        raise LineError(line, f"this has more cells than there are names in {header}.{hint}")
    for number, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
        if cell and not name:
            raise LineError(line, f"column {number} has {quote(cell)}, but no name in {header}. Give it one.")
        if _FAILED_FORMULA.fullmatch(cell):
            raise LineError(line, f"{cell} is what a spreadsheet writes for a formula that failed.")


def _delimiter(text: str) -> tuple[str, str]:
    """A file of one column has none, so a comma in it is part of a value."""
    if hint := re.match(r"(?i)sep=([,;\t|])[,;\t|]*(?=\n)", text):
        return text[hint.end() :], hint[1]
    header = next((line for line in text.split("\n") if re.search(r"\w", line) and not _is_comment(line)), "")
    return text, max(";,\t|", key=header.count)


def _is_comment(line: str) -> bool:
    return line.lstrip(" ").startswith("#") and not _FAILED_FORMULA.match(line)


def _records(text: str, delimiter: str, comments: list[int]) -> Iterator[tuple[int, list[str]]]:
    """Notes the comments below the names, as one of them may have been meant as a row."""
    source: list[str] = []
    line, began = 1, False

    def lines() -> Iterator[str]:
        for written in io.StringIO(text.rstrip("\x1a")):
            is_comment = not source and _is_comment(written)  # And not a line inside quotes.
            comments.extend([line] if is_comment and began else [])
            source.append(written)
            yield "\n" if is_comment else written

    try:
        for raw in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
            written = "".join(source)
            cells = [cell if began and _is_text_in_quotes(cell, written) else cell.strip() for cell in raw]
            if any(cells) and (began or not cells[0].startswith("#")):
                began = True
                yield line, cells
            line += len(source)
            source.clear()
    except csv.Error as error:
        raise LineError(line, f"{error}. Check its quotes.") from None


def _names(line: int, cells: list[str]) -> list[str]:
    while not cells[-1]:
        cells.pop()
    seen = set()
    for name in filter(None, cells):
        try:
            check_env_name(name)
        except ValueError as error:
            hint = " If this line is a title or a fence, delete it." if len(cells) == 1 else ""
            raise LineError(line, f"the first row names the variables, and {error}.{hint}") from None
        if name.upper() in seen:
            raise LineError(line, f"the column {name} is there twice.")
        seen.add(name.upper())
    return cells


def _is_text_in_quotes(cell: str, written: str) -> bool:
    """The space at the end of "Answer: " is meant."""
    return cell != cell.strip() and not NUMBER.fullmatch(cell.strip()) and f'"{cell}"' in written
