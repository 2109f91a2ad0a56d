"""The routes that answer from the last refresh, with no query."""

from typing import Annotated

from fastapi import FastAPI, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector, generate_latest

from gpuyard_protocol.model.labels import normalise
from gpuyard_protocol.wire.estimates import framework_record, success_chance
from gpuyard_protocol.wire.stats import Answer, Preset, StatsDocument
from gpuyard_stats.api.context import Context
from gpuyard_stats.presets import preset_error
from gpuyard_stats.refresher import Snapshot

Name = Annotated[str | None, Query(max_length=128)]


class Health(Answer):
    """`block` is the newest that the figures include, and `error` is that of the last refresh."""

    block: int | None
    error: str | None


class Recommendation(Answer):
    """`weight` is the GPU's selection weight, with the framework's record in the place of the GPU's own."""

    gpu: str
    weight: float
    success_chance: float
    runs: int


def add_to(app: FastAPI, context: Context) -> None:
    refresher = context.refresher

    @app.get("/healthz")
    async def health() -> Health:
        snapshot = refresher.snapshot
        return Health(block=snapshot.figures.block, error=snapshot.refresh.error)

    @app.get("/v1/stats", response_model=StatsDocument)
    async def stats() -> Response:
        return Response(refresher.snapshot.json, media_type="application/json")

    @app.get("/v1/recommend")
    async def recommend(
        framework: Name = None,
        task_type: Annotated[str | None, Query(alias="taskType", max_length=128)] = None,
    ) -> list[Recommendation]:
        return _recommend(refresher.snapshot.document, normalise(framework), normalise(task_type))

    @app.get("/v1/presets")
    async def presets() -> list[Preset]:
        """Those that are sound."""
        return [
            Preset(gpu=gpu, framework=framework, image=image)
            for (gpu, framework), image in refresher.presets.items()
            if preset_error(image, framework) is None
        ]

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(_metrics(refresher.snapshot), media_type=CONTENT_TYPE_LATEST)


def _recommend(stats: StatsDocument, framework: str | None, task_type: str | None) -> list[Recommendation]:
    found = []
    for gpu in stats.supported_gpus:
        row, chance = stats.gpu_stats[gpu], success_chance(stats, gpu, framework, task_type)
        weight = row.queue_factor * row.health_factor * chance**2 if framework else row.selection_weight
        runs = framework_record(stats, gpu, framework, task_type)[1] if framework else row.recent_terminal
        found.append(Recommendation(gpu=gpu, weight=weight, success_chance=chance, runs=runs))
    return sorted(found, key=lambda row: (row.weight, row.success_chance), reverse=True)


def _metrics(snapshot: Snapshot) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    for name, about, value in (
        ("block", "The newest block that the figures include.", snapshot.figures.block or 0),
        ("stale", "Whether the index lags the chain.", snapshot.refresh.stale),
    ):
        Gauge(f"gpuyard_stats_{name}", about, registry=registry).set(value)
    for name, about in (
        ("waiting", "Tasks in the queue."),
        ("running", "Tasks that hold a cluster."),
        ("max_concurrent_tasks", "Clusters on offer."),
        ("recent_success_rate", "The share of recent runs that finished."),
        ("selection_weight", "The GPU's weight."),
    ):
        gauge = Gauge(f"gpuyard_stats_{name}", about, ["gpu"], registry=registry)
        for gpu, row in snapshot.document.gpu_stats.items():
            gauge.labels(gpu).set(getattr(row, name))
    return generate_latest(registry)
