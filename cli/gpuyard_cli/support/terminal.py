"""Results go to standard output, and all else to standard error. No text can steer the terminal."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TextIO

from gpuyard_protocol.errors import Error, InputError
from gpuyard_protocol.model.text import printable
from gpuyard_protocol.model.units import Currency

_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")


@dataclass(frozen=True)
class Money:
    amount: int
    currency: Currency

    def __str__(self) -> str:
        return self.currency.format(self.amount, digits=9)


def show(text: str) -> None:
    print(printable(_COLOURS.sub("", text)), flush=True)


def tell(text: str) -> None:
    print(printable(_COLOURS.sub("", text)), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def show_fields(fields: Mapping[str, object]) -> None:
    """One line for each field that has a value."""
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None:
            show(f"{name:<{width}}  {value}")


def show_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for line in table_lines(headings, rows):
        show(line)


def table_lines(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    """Never cuts a cell to fit, as addresses must survive a copy."""
    rows = [[heading.upper() for heading in headings], *rows]
    cells = [
        ["-" if cell is None else " ".join(printable(str(cell)).split()) for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def size_of(terminal: TextIO) -> os.terminal_size:
    """Its true size, whatever a COLUMNS that is left in the environment says."""
    columns, lines = os.get_terminal_size(terminal.fileno())
    return os.terminal_size((columns or 80, lines or 24))


def confirm(question: str, yes: bool, warning: str | None = None) -> None:
    """Shows the question in any case, and returns only if the answer is yes."""
    question += f" {warning}" if warning else ""
    if yes:
        tell(question)
        return
    print(f"{printable(question)} Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer:
        raise InputError("\nNothing was sent, as nobody answered. Add --yes to go on without asking.")
    if answer.strip().lower() not in ("y", "yes"):
        raise Error("Nothing was sent.")


def report(fields: Mapping[str, object], as_json: bool) -> None:
    """Fields as JSON or as lines. An amount is a decimal string in one, and has its symbol in the other."""
    if as_json:
        show_json(
            {name: str(value.amount) if isinstance(value, Money) else value for name, value in fields.items()}
        )
    else:
        show_fields({name.replace("_", " "): value for name, value in fields.items()})
