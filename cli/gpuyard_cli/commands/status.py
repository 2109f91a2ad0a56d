from gpuyard_cli.support.options import JobOrSweep, Json, Where, in_market, job_number


@in_market
def status(where: Where, job: JobOrSweep, as_json: Json = False) -> None:
    """Show where a job or a sweep stands, and to its client what it runs."""
    import sys
    from contextlib import closing

    from gpuyard import Job
    from gpuyard._session import Session
    from gpuyard._sweep.sweep import Sweep
    from gpuyard_cli.support.connection import open_session
    from gpuyard_cli.views.job import show_outcome
    from gpuyard_cli.views.job_details import job_facts
    from gpuyard_cli.views.sweep import show_sweep
    from gpuyard_protocol.local.keys import load_key

    if (number := job_number(job)) is None:
        with open_session(where) as session, closing(Sweep(session, job)) as sweep:
            return show_sweep(sweep, sweep.standings(), None, session.reader.currency, as_json)
    # A script must not be stopped by a question for a password, as the status itself needs no key.
    is_watched = sys.stdout.isatty() and not as_json
    with open_session(where) if is_watched else closing(Session(where.config(), load_key)) as session:
        outcome = Job(session, number).status()
        return show_outcome(outcome, session.reader.currency, as_json, job_facts(session, outcome, as_json))
