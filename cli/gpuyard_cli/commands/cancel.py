from gpuyard_cli.support.options import JobOrSweep, Json, Where, Yes, in_market, job_number
from gpuyard_cli.support.terminal import tell


@in_market
def cancel(where: Where, job: JobOrSweep, yes: Yes = False, as_json: Json = False) -> None:
    """Cancel a job or a sweep. The meter stops at once."""
    from contextlib import closing

    from gpuyard import Job
    from gpuyard._sweep.sweep import Sweep
    from gpuyard_cli.support.connection import open_session
    from gpuyard_cli.views.job import show_outcome
    from gpuyard_cli.views.sweep import show_sweep

    with open_session(where) as session:
        if (number := job_number(job)) is None:
            with closing(Sweep(session, job)) as sweep:
                sweep.cancel()
                show_sweep(sweep, sweep.standings(), None, session.reader.currency, as_json)
            return
        outcome = (found := Job(session, number)).cancel()
        others = [one.id for one in found.replicas() if one.id != number and one.status().reason is None]
        if others:
            tell(f"Its replicas go on, and are cancelled one by one: {', '.join(map(str, others))}.")
        if outcome.reason is None:
            tell(
                f"The meter has stopped. `gpuyard wait {job}` returns once the provider has stopped the job."
            )
        elif outcome.reason != "cancelled":
            tell(f"Job {job} ended before the cancel.")
        show_outcome(outcome, session.reader.currency, as_json)
