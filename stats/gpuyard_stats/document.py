"""The version 3 stats document, and how counts become one."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from gpuyard_stats.formulas import success_rate, wilson_lower_bound


@dataclass(frozen=True)
class Tally:
    task_type: str
    gpu: str
    framework: str
    runs: int
    successes: int


@dataclass(frozen=True)
class Figures:
    """What the store held at one moment. `block` is None before the first block is indexed."""

    block: int | None
    gpus: tuple[str, ...]
    tallies: tuple[Tally, ...]


@dataclass(frozen=True)
class Refresh:
    """The last try, the last success, and what was wrong with the last try."""

    attempted_at: datetime | None = None
    updated_at: datetime | None = None
    error: str | None = None


class _CamelCase(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, populate_by_name=True)


class FrameworkRow(_CamelCase):
    framework: str
    model_count: int
    success_count: int
    success_rate: float
    wilson_lower_bound: float
    official_config_valid: bool
    official_config_error: str | None


class StatsDocument(_CamelCase):
    """`frameworkStats` is keyed by task type, then GPU, then framework."""

    version: Literal[3]
    framework_stats: dict[str, dict[str, dict[str, FrameworkRow]]]
    supported_gpus: list[str]
    task_types: list[str]
    framework_attempted_at: str | None
    framework_updated_at: str | None
    framework_error: str | None


def build_document(figures: Figures, refresh: Refresh) -> StatsDocument:
    rows = _framework_stats(figures.tallies)
    return StatsDocument(
        version=3,
        framework_stats=rows,
        supported_gpus=sorted(figures.gpus),
        task_types=list(rows),
        framework_attempted_at=_timestamp(refresh.attempted_at),
        framework_updated_at=_timestamp(refresh.updated_at),
        framework_error=refresh.error,
    )


def _framework_stats(tallies: Iterable[Tally]) -> dict[str, dict[str, dict[str, FrameworkRow]]]:
    rows: dict[str, dict[str, dict[str, FrameworkRow]]] = {}
    for tally in sorted(tallies, key=lambda tally: (tally.task_type, tally.gpu, tally.framework)):
        rows.setdefault(tally.task_type, {}).setdefault(tally.gpu, {})[tally.framework] = FrameworkRow(
            framework=tally.framework,
            model_count=tally.runs,
            success_count=tally.successes,
            success_rate=success_rate(tally.successes, tally.runs),
            wilson_lower_bound=wilson_lower_bound(tally.successes, tally.runs),
            official_config_valid=False,
            official_config_error="no_preset",
        )
    return rows


def _timestamp(moment: datetime | None) -> str | None:
    # Version 3 writes +00:00, where pydantic would write Z.
    return moment.isoformat(timespec="microseconds") if moment else None
