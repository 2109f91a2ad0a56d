"""A job's log as a terminal and as a pipe get it."""

import os
import re
from itertools import pairwise
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard_cli.views.log_lines import LogLines
from gpuyard_cli.views.log_screen import LogScreen
from support.screen import rows_of

NESTED = "\router 0\n\rinner 0\x1b[A\n\rinner 1\x1b[A\n\r       \x1b[A\router 1\ndone\n"
HOSTILE = [
    *("\x1b]0;title\x07", "\x1b]52;c;aGk=\x1b\\", "\x1bP$q\x1b\\", "\x1b[2J", "\x1b[3J", "\x1b[H", "\x1b[6n"),
    *("\x1b[c", "\x1bc", "\x1b[?1049h", "\x1b[99A", "\x1b[9F", "\x1b[1J", "\x1b[J", "\x1b[2K", "\x1b[>4;1m"),
    *("\x1b", "\x1b[", "\x9b2J", "\x05", "\x0e", "\x07", "\b", "\r", "\n", "\t", "\x1b[31m", "a", "b" * 25),
]


def drawn(*pieces, width=20, lines=6):
    """None stands for a status line of ours."""
    sent = []
    screen = LogScreen(sent.append, lambda: os.terminal_size((width, lines)))
    for piece in pieces:
        if piece is None:
            with screen.paused():
                sent.append("status\n")
        else:
            screen.write(piece)
    screen.close()
    return "".join(sent)


@pytest.mark.parametrize(
    ("log", "rows"),
    [
        ("a\n\r10%\r20%\r5\n", ["a", "50%"]),
        (NESTED, ["outer 1", "done"]),
        ("\r" + "a" * 30 + "\r" + "b" * 40 + "\r" + "c" * 25 + "\x1b[K\n", ["c" * 20, "c" * 5]),
        ("1/9\b\b\b2/9\r\nx\ty", ["2/9", "x       y"]),
        ("a\nb\n\x1b[1A\x1b[2K\x1b[1A\x1b[2Kc\nd\n", ["c", "d"]),
    ],
)
def test_a_bar_moves_in_place_wherever_the_pages_break(log, rows):
    assert rows_of(drawn(log), 20) == rows_of(drawn(*log), 20) == rows


def test_a_bar_shows_before_its_line_ends_and_a_status_goes_above_it():
    assert drawn("\r10%") == "10%\n"
    assert rows_of(drawn("a\n\r10%", None, "\r20%\n", None), 20) == ["a", "status", "20%", "status"]
    assert rows_of(drawn(NESTED[:20], None, NESTED[20:]), 20) == ["status", "outer 1", "done"]


def test_a_colour_shows_and_never_outlasts_its_row():
    assert drawn("\x1b[3", "1mb\nc") == "\x1b[31mb\x1b[0m\n\x1b[31mc\x1b[0m\n"


def test_a_line_that_is_taller_than_the_screen_is_shown_once():
    assert "".join(rows_of(drawn(*["abcdefg"] * 100), 20)) == "abcdefg" * 100


@given(st.lists(st.sampled_from(HOSTILE)), st.lists(st.integers(0, 99)))
def test_no_log_steers_the_terminal_or_touches_what_is_not_its_own(parts, cuts):
    log = "".join(parts)
    pieces = [log[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    sent = drawn(*pieces[:2], None, *pieces[2:])
    assert not re.search(
        r"[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f]", re.sub(r"\x1b\[([0-9;]*m|[0-9]+A|J)", "", sent)
    )
    rows = rows_of("before\n" + sent, 20)
    assert (rows[0], "status" in rows) == ("before", True)


@pytest.mark.parametrize(
    ("log", "lines"),
    [
        ("a\r\n\n\r\n\x1b[31mb\tc\x1b[0m\x1b]0;title\x07\nd", ["a", "", "", "b\tc", "d"]),
        ("\r10%\r20%\r30%\nnext\r", ["30%", "next"]),
        (NESTED, ["outer 0", "outer 1", "done"]),
    ],
)
def test_a_pipe_gets_plain_lines(log, lines):
    for pieces in ([log], log):
        view = LogLines((got := []).append)
        for piece in pieces:
            view.write(piece)
        view.close()
        assert got == lines


def test_a_pipe_gets_a_slow_bar_now_and_then(monkeypatch):
    monkeypatch.setattr("gpuyard_cli.views.log_lines.time", clock := Mock(**{"monotonic.return_value": 0}))
    view = LogLines((got := []).append)
    for second in range(25):
        clock.monotonic.return_value = second
        view.write(f"{second}%\r")
    view.close()
    assert got == ["10%", "20%", "24%"]
