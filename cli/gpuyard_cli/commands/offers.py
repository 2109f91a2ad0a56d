from typing import Annotated

import typer

from gpuyard_cli.support.options import Json, Where, in_market
from gpuyard_cli.support.terminal import tell


@in_market
def offers(
    where: Where,
    gpu: Annotated[str | None, typer.Option(metavar="NAME[:N]", help="Only this GPU.")] = None,
    as_json: Json = False,
) -> None:
    """List the clusters for rent, and their prices."""
    from gpuyard._io.offers import listed_clusters
    from gpuyard_cli.support.connection import open_session
    from gpuyard_cli.views.clusters import show_clusters

    with open_session(where) as session:
        clusters = listed_clusters(session.reader, gpu)
        show_clusters(clusters, session.reader.currency, as_json)
    if not clusters:
        tell("No such cluster is listed." if gpu else "No cluster is listed in this market.")
