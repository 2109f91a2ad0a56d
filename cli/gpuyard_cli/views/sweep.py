"""Driving a sweep at the terminal, and showing one."""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuyard._placement.allow_list import NoProviderError
from gpuyard._session import Session
from gpuyard._sweep.submit import Launch
from gpuyard._sweep.summary import read_metrics, summary_table, write_summary
from gpuyard._sweep.sweep import Standing, Sweep
from gpuyard._track.retry import Outage
from gpuyard_cli.support.connection import screen
from gpuyard_cli.support.terminal import show_json, show_table, table_lines, tell
from gpuyard_cli.views.job import outcome_json
from gpuyard_protocol.errors import InputError, RpcUnavailableError
from gpuyard_protocol.local.files import check_writable
from gpuyard_protocol.model.text import printable
from gpuyard_protocol.model.units import Currency

_POLL_SECONDS = 1
_QUIET_SECONDS = 5
_ORDER = ("training", "downloading", "assigned", "error", "queued", "unsubmitted", "finished")


def claim_folder(sweep: Sweep, output: Path | None, *, fresh: bool) -> Path:
    """A row whose folder is there counts as fetched, so two sweeps must never share one."""
    folder = output or Path("sweep-" + re.sub(r"[^\w.-]", "_", sweep.name))
    mark, text = folder / ".gitignore", f"# The results of the sweep {sweep.record.identity}.\n*\n"
    if any(folder.glob("row-*")) and (fresh or not (mark.exists() and mark.read_text() == text)):
        raise InputError(f"{folder} has the rows of another sweep. Choose another folder.")
    check_writable(mark)
    if any(folder.glob("*")) and not (
        mark.exists() and mark.read_text().startswith("# The results of the sweep")
    ):
        raise InputError(f"{folder} is in use for other things. Give the sweep a folder of its own.")
    mark.write_text(text)  # It also keeps the results out of a workdir's upload.
    return folder


def drive(
    session: Session, sweep: Sweep, launch: Launch, most: int | None, folder: Path | None
) -> list[Standing]:
    """Returns when all rows have ended, or with no folder, when all are submitted and have their files."""
    outage, tried, is_held_up = Outage(), set[int](), False
    try:
        with _watching(sweep.name, session.reader.currency) as display:
            while True:
                try:
                    standings = sweep.standings()
                except RpcUnavailableError:
                    outage.goes_on(f"The node at {session.node.rpc.name}")
                    time.sleep(_POLL_SECONDS)
                    continue
                outage.over()
                display(standings)
                sweep.look_after()
                live = sum(one.is_live for one in standings)
                room = len(launch.pending) if most is None else min(most - live, len(launch.pending))
                if sweep.record.cancelled:
                    tell(f"The sweep {sweep.name} was cancelled.")
                    return standings
                if room > 0:
                    try:
                        launch.submit(room)
                        is_held_up = False
                        continue
                    except NoProviderError as error:
                        if not is_held_up:
                            tell(f"{error}\nThe rows that are left wait for a provider.")
                        is_held_up = True
                if not (launch.pending or (live if folder else session.courier.owed())):
                    return standings
                ended = [one for one in standings if one.outcome and not one.is_live]
                if folder and (new := [one for one in ended if one.entry.number not in tried][:10]):
                    tried.update(one.entry.number for one in new)
                    sweep.fetch(new, folder)
                time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        tell(f"\nIts jobs go on. The same command continues it, and `gpuyard cancel {sweep.name}` stops it.")
        if launch.sends_files:
            tell(
                "Continue it now: with no bucket, a job that starts meanwhile may fail for want of its files."
            )
        raise


def show_sweep(
    sweep: Sweep, standings: Sequence[Standing], folder: Path | None, currency: Currency, as_json: bool
) -> None:
    """With a folder, also writes the summary there."""
    metrics = [read_metrics(one.folder(folder)) if folder else {} for one in standings]
    headings, rows = summary_table(standings, metrics, currency)
    if folder:
        write_summary(folder / "summary.csv", headings, rows)
    if as_json:
        listed = [
            {"row": one.entry.number, "env": one.entry.values, "job": None, "status": one.status}
            | (outcome_json(one.outcome) if one.outcome else {})
            | {"metrics": found}
            for one, found in zip(standings, metrics, strict=True)
        ]
        show_json({"sweep": sweep.name, "folder": folder and str(folder.absolute()), "rows": listed})
    else:
        show_table(
            headings, [[f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row] for row in rows]
        )
    cost = currency.format(sum(one.outcome.cost for one in standings if one.outcome), 6)
    where = f" The results and summary.csv are in {folder}." if folder else ""
    tell(f"{_tally(sweep.name, standings)}, for {cost}.{where}")


def _tally(name: str, standings: Sequence[Standing]) -> str:
    counts = Counter(one.status for one in standings)
    return f"Sweep {name}: " + ", ".join(
        f"{counts[status]} {status}" for status in reversed(_ORDER) if counts[status]
    )


@contextmanager
def _watching(name: str, currency: Currency) -> Iterator[Callable[[Sequence[Standing]], None]]:
    """A live table of the rows that matter most, or with no terminal, a line now and then."""
    said, said_at = "", float("-inf")

    def as_line(standings: Sequence[Standing]) -> None:
        nonlocal said, said_at
        if (line := _tally(name, standings)) != said and time.monotonic() - said_at > _QUIET_SECONDS:
            said, said_at = line, time.monotonic()
            tell(line)

    def as_table(standings: Sequence[Standing]) -> None:
        from rich.text import Text

        shown = sorted(standings, key=lambda one: _ORDER.index(one.status))[
            : max(screen().console.height - 8, 3)
        ]
        lines = table_lines(*summary_table(shown, [{}] * len(shown), currency))
        update(
            Text("\n".join([*lines, printable(_tally(name, standings))]), no_wrap=True, overflow="ellipsis")
        )

    if sys.stderr.isatty():
        with screen().panel() as update:
            yield as_table
    else:
        yield as_line
