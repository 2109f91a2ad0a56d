"""Following a job: its phases and its log, as they happen."""

import threading
from collections.abc import Callable

from gpuyard import Error, Job, Outcome
from gpuyard_cli.outcomes import headline
from gpuyard_cli.terminal import tell


def follow(job: Job, write_line: Callable[[str], None]) -> Outcome:
    """Returns when the job has ended and its log is complete. The job goes on if its log cannot be read."""
    left = threading.Event()

    def copy_log() -> None:
        try:
            for line in job.logs(follow=True):
                if left.is_set():
                    return
                write_line(line)
        except Exception as error:
            # After Ctrl-C, the connection is closed under this thread.
            if left.is_set() or isinstance(error, BrokenPipeError):
                return
            if not isinstance(error, Error):
                raise
            tell(f"The log cannot be followed. {error}")

    copying = threading.Thread(target=copy_log, daemon=True)
    try:
        for outcome in job.watch():
            if not outcome.reason:
                tell(headline(outcome))
            if copying.ident is None:
                copying.start()
        copying.join()
    finally:
        left.set()
    tell(headline(outcome))
    return outcome
