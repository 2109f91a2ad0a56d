from typing import Annotated

import typer

from gpuyard_cli.support.options import JobId, Json, Where, Yes, in_market
from gpuyard_cli.support.terminal import confirm, report
from gpuyard_protocol.model.units import format_duration, parse_duration


@in_market
def extend(
    where: Where,
    job: JobId,
    duration: Annotated[str, typer.Argument(metavar="T", help="How much longer, such as 2h.")],
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Give a running job more time."""
    from gpuyard import Job
    from gpuyard_cli.support.connection import open_session

    seconds = parse_duration(duration)
    with open_session(where) as session:
        if most := session.reader.attempts(job)[-1].terms.max_price * seconds:
            confirm(f"That costs at most {session.reader.currency.format(most, 6)} more, plus gas.", yes)
        Job(session, job).extend(seconds)
        limit = session.reader.attempts(job)[-1].terms.time_limit
    report({"job": job, "time_limit": limit if as_json else format_duration(limit)}, as_json)
