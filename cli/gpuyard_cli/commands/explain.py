from gpuyard_cli.support.options import JobId, Json, Where, in_market
from gpuyard_cli.support.terminal import show, show_json


@in_market
def explain(where: Where, job: JobId, as_json: Json = False) -> None:
    """Show how the clusters rank for a job, and what would get a waiting one matched."""
    from gpuyard._submit import explain as _explaining
    from gpuyard_cli.support.connection import open_session
    from gpuyard_cli.views.ranking import ranking_json, show_ranking

    with open_session(where) as session:
        found, currency = _explaining.explain(session, job), session.reader.currency
    if as_json:
        show_json({"summary": found.summary, "clusters": ranking_json(found.ranking)})
    else:
        show(found.summary)
        show_ranking(found.ranking, currency)
