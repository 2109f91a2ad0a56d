from gpuyard_cli.options import JobId, Json, Where, Yes, in_market
from gpuyard_cli.terminal import tell


@in_market
def cancel(where: Where, job: JobId, yes: Yes = False, as_json: Json = False) -> None:
    """Cancel a job. Its meter stops at once."""
    from gpuyard import Job
    from gpuyard_cli.connection import open_session
    from gpuyard_cli.outcomes import show_outcome

    with open_session(where) as session:
        outcome = Job(session, job).cancel()
        if outcome.reason is None:
            tell(
                f"The meter has stopped. `gpuyard wait {job}` returns once the provider has stopped the job."
            )
        elif outcome.reason != "cancelled":
            tell(f"Job {job} ended before the cancel.")
        show_outcome(outcome, session.reader.currency, as_json)
