"""What a terminal shows after the few sequences that we send it."""

import re


def rows_of(sent, width):
    rows, row, column = [""], 0, 0
    for number, letter, character in re.findall(r"\x1b\[([0-9;?]*)([A-Za-z])|(.)", sent, re.DOTALL):
        if letter == "A":
            row -= int(number or 1)
            assert row >= 0
        elif letter == "J":
            rows[row:] = [rows[row][:column]]
        elif letter == "K":
            rows[row] = "" if number == "2" else rows[row][:column]
        elif character == "\r":
            column = 0
        elif character:
            if character == "\n" or column == width:
                row, column = row + 1, 0
                rows += [""] * (row == len(rows))
            if character != "\n":
                rows[row] = rows[row][:column].ljust(column) + character + rows[row][column + 1 :]
                column += 1
    return "\n".join(row.rstrip() for row in rows).rstrip("\n").split("\n")
