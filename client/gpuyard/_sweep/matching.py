"""Which rows of a file are those that a sweep's record has. Their cells decide, not their place."""

import hashlib
import json
import logging
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

from gpuyard._sweep.numbers import NUMBER
from gpuyard._sweep.params import Row
from gpuyard._sweep.state import Entry
from gpuyard_protocol.model.text import quote

log = logging.getLogger("gpuyard")

_SCIENTIFIC = re.compile(r"-?[0-9](\.[0-9]+)?E[-+][0-9]{2}")


def with_keys(rows: Sequence[Row], entries: Sequence[Entry]) -> dict[str, Row]:
    """The rows in order, each under the key of its entry, or under a new one."""
    known = _grouped(sorted(entries, key=lambda entry: entry.job is None), str)
    keys = {row.line: same.popleft().key for row in rows if (same := known[_content(row.values, str)])}
    gone = _grouped([entry for same in known.values() for entry in same if entry.job is not None], _rounded)
    taken, counts = {entry.key for entry in entries}, Counter[str]()
    resaved, respelled = [], []
    for row in (row for row in rows if row.line not in keys):
        for entry in (alike := gone[_content(row.values, _rounded)]):
            changes = _changes(entry.values, row.values)
            if all(_is_resaved(*change) for change in changes):
                keys[row.line] = entry.key
                resaved.append((row.line, *changes[0]))
                alike.remove(entry)
                break
            if all(_is_resaved(*change) or _is_equal(*change) for change in changes):
                respelled.append((row.line, *next(change for change in changes if not _is_resaved(*change))))
                break
        while row.line not in keys:
            counts[content := _content(row.values, str)] += 1
            if (key := hashlib.sha256(f"{content}{counts[content]}".encode()).hexdigest()[:16]) not in taken:
                keys[row.line] = key
    _tell(resaved, "A spreadsheet writes it so, and such a row counts as submitted.")
    _tell(respelled, "A program may tell them apart, so such a row is a new job, and is paid for again.")
    return {keys[row.line]: row for row in rows}


def _tell(found: Sequence[tuple[int, str, str]], consequence: str) -> None:
    if found:
        line, old, new = found[0]
        more = f", and {len(found) - 1} more rows are like it" if found[1:] else ""
        log.warning(
            "Line %d has %s where a submitted row had %s%s. %s",
            line,
            quote(new),
            quote(old),
            more,
            consequence,
        )


def _grouped(entries: Sequence[Entry], spell: Callable[[str], str]) -> defaultdict[str, deque[Entry]]:
    groups = defaultdict[str, deque[Entry]](deque)
    for entry in entries:
        groups[_content(entry.values, spell)].append(entry)
    return groups


def _content(values: Mapping[str, str], spell: Callable[[str], str]) -> str:
    return json.dumps(sorted((name.upper(), spell(value)) for name, value in values.items() if value))


def _rounded(value: str) -> str:
    """To the three digits that a spreadsheet keeps of a number with an exponent."""
    return f"{float(value):.2E}" if NUMBER.fullmatch(value) else value.strip().lower()


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[tuple[str, str]]:
    before = {name.upper(): value for name, value in old.items()}
    return [
        (before[name.upper()], value)
        for name, value in new.items()
        if value and before[name.upper()] != value
    ]


def _is_resaved(old: str, new: str) -> bool:
    """1e-4 becomes 1.00E-04 or 0.0001, and true becomes TRUE."""
    if not (NUMBER.fullmatch(old) and NUMBER.fullmatch(new)):
        return old.strip() == new.strip() or new in ("TRUE", "FALSE")
    if _SCIENTIFIC.fullmatch(new) and not _SCIENTIFIC.fullmatch(old) and new == _rounded(old):
        return True
    return "e" in (old + new).lower() and _is_equal(old, new)


def _is_equal(old: str, new: str) -> bool:
    return bool(NUMBER.fullmatch(old) and NUMBER.fullmatch(new)) and Decimal(old) == Decimal(new)
