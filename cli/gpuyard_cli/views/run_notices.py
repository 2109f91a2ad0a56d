"""What `run` says of a submitted job, whether it stays with the job or detaches."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuyard import Job
from gpuyard_cli.support.terminal import tell


@contextmanager
def explaining_interrupt(job: Job) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        tell(
            f"\nJob {job.id} goes on. `gpuyard wait {job.id}` waits, and `gpuyard cancel {job.id}` stops it."
        )
        if others := [str(replica.id) for replica in job.replicas()[1:]]:
            tell(f"So do its other replicas: {', '.join(others)}.")
        raise


def warn_of_plain_provider(job: Job) -> None:
    if job.command_may_be_ignored():
        tell("That provider may know only the core ABI, and then ignores the job's command and env.")
