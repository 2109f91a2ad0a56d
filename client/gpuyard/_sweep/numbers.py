"""Numbers in a sweep's cells. A comma becomes a point only where it can be nothing else."""

import re
from collections.abc import Sequence
from typing import Literal

from gpuyard_protocol.local.files import LineError
from gpuyard_protocol.model.text import quote

DecimalMark = Literal["comma", "point"]

NUMBER = re.compile(r"[-+]?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})([eE][-+]?[0-9]{1,3})?")
_WITH_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_ONLY_DECIMAL = re.compile(r"[-+]?(0,0[0-9]+|[0-9],[0-9]+E[-+][0-9]{2})")  # No list is written so.
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SPELLED = re.compile(
    r"[-+]?[0-9]{1,3}(([.\s'\u2019][0-9]{3})+,[0-9]+|(,[0-9]{3})+\.[0-9]+|([\u00a0\u202f][0-9]{3})+)"
)


def has_decimal_commas(column: Sequence[str]) -> bool:
    """One column's says nothing of the next, which may hold lists such as 128,64."""
    has_points = any("." in cell and NUMBER.fullmatch(cell) for cell in column)
    return not has_points and any(map(_ONLY_DECIMAL.fullmatch, column))


def read_cell(cell: str, line: int, mark: DecimalMark | None, *, in_column: bool, in_file: bool) -> str:
    """`mark` is what the user has chosen. The others say where decimal commas were seen."""
    if mark == "point":
        return cell
    if _SPELLED.fullmatch(cell):
        raise LineError(line, f"{quote(cell)} has a mark for thousands. Write the number without it.")
    if _GROUPED.fullmatch(cell) and "." in cell and (mark or in_file):
        raise LineError(
            line, f"{quote(cell)} may be thousands or a decimal. Drop the mark, or add a 0 at the end."
        )
    if not _WITH_COMMA.fullmatch(cell):
        return cell
    if mark or (in_column and not _GROUPED.fullmatch(cell)):
        return cell.replace(",", ".")
    whole = f", the number {cell.replace(',', '')}" if _GROUPED.fullmatch(cell) else ""
    raise LineError(
        line,
        f"{quote(cell)} is ambiguous: it may be the number {cell.replace(',', '.')}{whole} or a list. Add "
        "`--decimal comma` if all such cells are decimals, or `--decimal point` to pass them on as typed.",
    )
