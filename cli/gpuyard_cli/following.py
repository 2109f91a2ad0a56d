"""Following a job: its phases and its log, as they happen."""

import queue
import threading
from collections.abc import Callable

from gpuyard import Error, Job, Outcome
from gpuyard_cli.outcomes import headline
from gpuyard_cli.terminal import tell


def follow(job: Job, write_line: Callable[[str], None]) -> Outcome:
    """Returns when the job has ended and its log is complete. The job goes on if its log cannot be read."""
    failure = queue.SimpleQueue[OSError]()

    def copy_log() -> None:
        try:
            for line in job.logs(follow=True):
                write_line(line)
        except Error as error:
            tell(f"The log cannot be followed. {error}")
        except OSError as error:
            failure.put(error)

    copying = threading.Thread(target=copy_log, daemon=True)
    for outcome in job.watch():
        if not outcome.reason:
            tell(headline(outcome))
        if copying.ident is None:
            copying.start()
    copying.join()
    if not failure.empty():
        raise failure.get()
    tell(headline(outcome))
    return outcome
