"""How `explain` and `--dry-run` show a ranking."""

from collections.abc import Sequence

from gpuyard._placement.ranking import Verdict
from gpuyard_cli.support.terminal import show, show_table
from gpuyard_protocol.model.gpus import format_gpu
from gpuyard_protocol.model.units import Currency

_MAX_SHOWN = 30


def show_ranking(ranking: Sequence[Verdict], currency: Currency) -> None:
    rows = [
        (
            one.cluster.index,
            format_gpu(one.cluster.gpu_class),
            one.verdict,
            currency.format_price(one.cluster.price),
            f"{one.score:.3g}" if one.terms else None,
            one.reason or ", ".join(f"{name} {value:.2g}" for name, value in one.terms.items()),
        )
        for one in ranking[:_MAX_SHOWN]
    ]
    if rows:
        show("")
        show_table(("cluster", "gpu", "verdict", "price", "score", "why"), rows)
    if len(ranking) > _MAX_SHOWN:
        show("--json has more.")


def ranking_json(ranking: Sequence[Verdict]) -> list[dict[str, object]]:
    return [
        {
            "cluster": one.cluster.index,
            "gpu": format_gpu(one.cluster.gpu_class),
            "provider": one.cluster.provider,
            "price_per_second": str(one.cluster.price),
            "verdict": one.verdict,
            "score": one.score if one.terms else None,
            "terms": dict(one.terms),
            "reason": one.reason,
        }
        for one in ranking
    ]
