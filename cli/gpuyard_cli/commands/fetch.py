from pathlib import Path
from typing import Annotated

import typer

from gpuyard_cli.options import JobId, Json, Where, in_market
from gpuyard_cli.terminal import show, show_json


@in_market
def fetch(
    where: Where,
    job: JobId,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the result goes.")],
    as_json: Json = False,
) -> None:
    """Fetch a job's result, and check it against the chain."""
    from gpuyard import Job
    from gpuyard_cli.connection import open_session

    with open_session(where) as session:
        found = Job(session, job)
        found.fetch(folder)
        digest = found.status().result_digest
    if as_json:
        show_json({"job": job, "folder": str(folder.absolute()), "result_digest": digest})
    else:
        show(f"The result is in {folder}, and has the digest on chain: {digest}")
