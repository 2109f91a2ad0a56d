from typing import TYPE_CHECKING

from gpuyard_cli.options import JobId, Json, Where, in_market
from gpuyard_cli.terminal import show, show_json, show_table

if TYPE_CHECKING:
    from gpuyard._placement import Verdict

_MOST_SHOWN = 30


@in_market
def explain(where: Where, job: JobId, as_json: Json = False) -> None:
    """Show how the clusters rank for a job, and what would get a waiting one matched."""
    from gpuyard import _explaining
    from gpuyard_cli.connection import open_session

    with open_session(where) as session:
        found, currency = _explaining.explain(session, job), session.reader.currency
    if as_json:
        show_json({"summary": found.summary, "clusters": [_json(one) for one in found.ranking]})
        return
    show(found.summary)
    rows = [
        (
            one.cluster.index,
            one.verdict,
            currency.format_price(one.cluster.price),
            f"{one.score:.3g}" if one.terms else None,
            _why(one),
        )
        for one in found.ranking[:_MOST_SHOWN]
    ]
    if rows:
        show("")
        show_table(("cluster", "verdict", "price", "score", "why"), rows)
    if len(found.ranking) > _MOST_SHOWN:
        show(f"--json has the other {len(found.ranking) - _MOST_SHOWN}.")


def _why(verdict: "Verdict") -> str:
    return verdict.reason or ", ".join(f"{name} {value:.2g}" for name, value in verdict.terms.items())


def _json(verdict: "Verdict") -> dict[str, object]:
    cluster = verdict.cluster
    facts = {"cluster": cluster.index, "provider": cluster.provider, "price_per_second": str(cluster.price)}
    score = verdict.score if verdict.terms else None
    return facts | {
        "verdict": verdict.verdict,
        "score": score,
        "terms": dict(verdict.terms),
        "reason": verdict.reason,
    }
