"""Rows that people add to a table for its readers, and that would each become a paid job."""

import math
import re
from collections.abc import Sequence

from gpuyard._sweep.numbers import NUMBER

_TOTAL = re.compile(r"((grand |sub-?)?totals?|totale?|summe|gesamt|somme|suma)( .*|:)?", re.I)
_STATISTIC = re.compile(r"(sum|mean|average|avg|median|std|count|min|max):?", re.I)
_UNIT = re.compile(
    r"\([^,()0-9]*\)|\[[^,\[\]0-9]*\]|[%-]|units?|ms|s|sec|min|h|[kmg]i?b|float|int(eger)?", re.I
)
_STANDS_FOR_NUMBER = re.compile(r"auto|none|null|default|-?inf|nan|all|full|true|false|on|off|yes|no", re.I)
_WORDS = re.compile(r"[^0-9].*|1/\w+", re.DOTALL)


def odd_row(table: Sequence[Sequence[str]]) -> tuple[int, str] | None:
    """The index of the first such row, and what it looks like."""
    columns = list(zip(*table, strict=True))
    counts = [sum(map(_is_number, column)) for column in columns]
    # Up to two other rows may be odd too: units above, and totals below.
    numeric = [at for at, column in enumerate(columns) if counts[at] and counts[at] >= _filled(column) - 2]
    for index, row in enumerate(table):
        cells = [row[at] for at in numeric]
        words = [cell for cell in cells if _WORDS.fullmatch(cell) and not _is_value(cell)]
        label = next(filter(None, row), "")
        if _is_total(label, index, table) or (
            index and words and _STATISTIC.fullmatch(label) and label in words
        ):
            return index, "totals"
        if re.fullmatch(r"[-=_:]{3,}", label) and all(re.fullmatch("[-=_:]*", cell) for cell in row):
            return index, "dashes"
        if words and not any(map(_is_value, cells)) and (len(cells) > 1 or _UNIT.fullmatch(words[0])):
            return index, "units or notes"
    last = len(table) - 1
    if last > 1 and _is_note(table[last], table[:last]):
        return last, "notes"
    return (last, "totals") if last > 2 and _has_sums(columns) else None


def _is_total(label: str, index: int, table: Sequence[Sequence[str]]) -> bool:
    """`mean` and `sum` may be ways to pool, but not in a last row whose other cells are not like the rest."""
    row = table[index]
    if _TOTAL.fullmatch(label):
        return index > 0
    if not (_STATISTIC.fullmatch(label) and index == len(table) - 1 > 1):
        return False
    return label[0].isupper() and not any(
        _STATISTIC.fullmatch(other[row.index(label)]) for other in table[:-1]
    )


def _is_note(row: Sequence[str], above: Sequence[Sequence[str]]) -> bool:
    alone = len(row) > 1 and not any(row[1:]) and all(any(other[1:]) for other in above)
    return alone and " " in row[0] and not any(" " in other[0] for other in above)


def _has_sums(columns: Sequence[Sequence[str]]) -> bool:
    """Seeds 0, 1, 2 and 3 also end in their sum."""
    filled = [column for column in columns if column[-1]]
    if len(columns) < 2 or not all(_is_number(cell) for column in filled for cell in column):
        return False
    numbers = [[float(cell) for cell in column] for column in filled]
    return all(math.isclose(sum(column[:-1]), column[-1]) for column in numbers) and any(
        not math.isclose(column[-1] - column[-2], column[1] - column[0])
        and not column[-1] == column[-2] * 2 == column[-3] * 4
        for column in numbers
    )


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def _is_value(cell: str) -> bool:
    return _is_number(cell) or bool(_STANDS_FOR_NUMBER.fullmatch(cell))


def _filled(column: Sequence[str]) -> int:
    return sum(bool(cell) and not _STANDS_FOR_NUMBER.fullmatch(cell) for cell in column)
