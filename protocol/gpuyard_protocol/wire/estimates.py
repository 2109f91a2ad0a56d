"""How likely a job is to succeed on a GPU, by a stats document. The service and the SDK judge alike."""

from gpuyard_protocol.wire.stats import StatsDocument

# Each step of evidence counts for this many runs against the next, more exact one.
_PRIOR_RUNS = 10
_UNTRIED = 0.5


def framework_record(
    stats: StatsDocument, gpu: str, framework: str | None, task_type: str | None
) -> tuple[int, int]:
    """Successes and runs, of that task type if the pair has a record for it, and otherwise of all."""
    rows = {
        kind: row
        for kind, gpus in stats.framework_stats.items()
        if (row := gpus.get(gpu, {}).get(framework or ""))
    }
    chosen = (
        [rows[task_type]]
        if task_type in rows and rows[task_type].model_count >= _PRIOR_RUNS
        else rows.values()
    )
    return sum(min(row.success_count, row.model_count) for row in chosen), sum(
        row.model_count for row in chosen
    )


def success_chance(stats: StatsDocument, gpu: str, framework: str | None, task_type: str | None) -> float:
    """The GPU's recent record stands in for the framework's, as far as that is thin."""
    chance = _UNTRIED
    if recent := stats.gpu_stats.get(gpu):
        chance = _after(chance, min(recent.recent_success, recent.recent_terminal), recent.recent_terminal)
    return _after(chance, *framework_record(stats, gpu, framework, task_type))


def _after(prior: float, successes: int, runs: int) -> float:
    return (successes + prior * _PRIOR_RUNS) / (runs + _PRIOR_RUNS)
