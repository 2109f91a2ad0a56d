from gpuyard_cli.options import JobId, Json, Where, in_market


@in_market
def status(where: Where, job: JobId, as_json: Json = False) -> None:
    """Show where a job stands."""
    from gpuyard import Job
    from gpuyard_cli.connection import open_session
    from gpuyard_cli.outcomes import show_outcome

    with open_session(where) as session:
        show_outcome(Job(session, job).status(), session.reader.currency, as_json)
