"""The counts behind the stats document, read from the sums. Anyone can make up names, so each list is cut."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, and_, case, func, select

from gpuyard_protocol.model.gpus import KNOWN_GPUS
from gpuyard_protocol.wire.reports import PING_SECONDS
from gpuyard_stats.schema import checkpoints, clusters, periods, pinged, pings, queues, tallies
from gpuyard_stats.sums import PERIOD_SECONDS

WINDOW_HOURS = 6
MAX_GPUS, MAX_TALLIES = 100, 1000
FRESH_SECONDS = 3 * PING_SECONDS

CLUSTERS_WITH_PINGS = clusters.outerjoin(pings, pings.c.provider == clusters.c.provider).outerjoin(
    pinged, and_(pinged.c.provider == clusters.c.provider, pinged.c.cluster == clusters.c.cluster)
)


@dataclass(frozen=True)
class Tally:
    task_type: str
    gpu: str
    framework: str
    runs: int
    successes: int


@dataclass(frozen=True)
class GpuCounts:
    """`offered` clusters are open or claimed for, and `alive` ones of those have a fresh ping."""

    gpu: str
    listed: int = 0
    offered: int = 0
    alive: int = 0
    live_providers: int = 0
    waiting: int = 0
    running: int = 0
    recent_runs: int = 0
    recent_successes: int = 0


@dataclass(frozen=True)
class Figures:
    """What the store held at one moment. `block` is None before the first block is indexed."""

    block: int | None
    gpus: tuple[GpuCounts, ...]
    tallies: tuple[Tally, ...]


def is_alive(now: float) -> ColumnElement[bool]:
    return and_(pinged.c.cluster.is_not(None), pings.c.time > now - FRESH_SECONDS)


def is_offered(now: float) -> ColumnElement[bool]:
    return (clusters.c.mode == "open") | and_(clusters.c.mode == "paused", is_alive(now), pinged.c.claims)


def first_period(now: float, hours: int) -> int:
    return int(now - hours * 3600) // PERIOD_SECONDS + 1


def read_figures(connection: Connection, now: float) -> Figures:
    most_run = select(tallies).order_by(tallies.c.runs.desc()).limit(MAX_TALLIES)
    return Figures(
        block=connection.scalar(select(func.max(checkpoints.c.block))),
        gpus=tuple(_count_gpus(connection, now)),
        tallies=tuple(Tally(*row) for row in connection.execute(most_run)),
    )


def _count_gpus(connection: Connection, now: float) -> list[GpuCounts]:
    live = and_(is_offered(now), is_alive(now))
    supply = (
        select(
            clusters.c.gpu, func.count(), func.count(case((is_offered(now), 1))), func.count(case((live, 1)))
        )
        .add_columns(func.count(case((live, clusters.c.provider)).distinct()))
        .select_from(CLUSTERS_WITH_PINGS)
        .where(clusters.c.mode != "retired")
        .group_by(clusters.c.gpu)
    )
    finished = case((periods.c.reason == "finished", periods.c.runs), else_=0)
    recent = select(periods.c.gpu, func.sum(periods.c.runs), func.sum(finished)).group_by(periods.c.gpu)
    parts = [
        {gpu: tuple(map(int, counts)) for gpu, *counts in connection.execute(query)}
        for query in (
            supply,
            select(queues),
            recent.where(periods.c.period >= first_period(now, WINDOW_HOURS)),
        )
    ]
    listed, queued, ran = parts
    found = [
        GpuCounts(gpu, *listed.get(gpu, (0,) * 4), *queued.get(gpu, (0, 0)), *ran.get(gpu, (0, 0)))
        for gpu in sorted(set[str]().union(*parts))
    ]
    found.sort(
        key=lambda counts: (counts.gpu in KNOWN_GPUS, counts.recent_runs, counts.listed, counts.waiting),
        reverse=True,
    )
    return found[:MAX_GPUS]
