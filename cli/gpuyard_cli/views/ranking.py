"""How `explain` and `--dry-run` show a ranking."""

from collections.abc import Sequence

from gpuyard import Currency, RankedCluster
from gpuyard_cli.support.terminal import show, show_table

_MAX_SHOWN = 30


def show_ranking(ranking: Sequence[RankedCluster], currency: Currency) -> None:
    rows = [
        (
            ranked.cluster,
            f"{ranked.gpu}:{ranked.size}",
            ranked.status,
            currency.format_price(ranked.price_per_second),
            None if ranked.score is None else f"{ranked.score:.3g}",
            ranked.reason or ", ".join(f"{name} {value:.2g}" for name, value in ranked.terms.items()),
        )
        for ranked in ranking[:_MAX_SHOWN]
    ]
    if rows:
        show("")
        show_table(("cluster", "gpu", "verdict", "price", "score", "why"), rows)
    if len(ranking) > _MAX_SHOWN:
        show("--json has more.")


def ranking_json(ranking: Sequence[RankedCluster]) -> list[dict[str, object]]:
    return [
        {
            "cluster": ranked.cluster,
            "gpu": f"{ranked.gpu}:{ranked.size}",
            "provider": ranked.provider,
            "price_per_second": str(ranked.price_per_second),
            "verdict": ranked.status,
            "score": ranked.score,
            "terms": ranked.terms,
            "reason": ranked.reason,
        }
        for ranked in ranking
    ]
