"""Why a container ended, and how to say so."""

import re
import signal

from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_provider.model.run import Phase, Run
from gpuyard_provider.model.runtime import Exit

# These only choose the word. Whatever a job prints, the failure stays its own.
_LAST_WORDS = {
    Cause.TOO_MANY_PROCESSES: re.compile(
        rb"can't fork|cannot fork|fork: (retry|Resource)|can't start new thread", re.I
    ),
    Cause.DISK_FULL: re.compile(rb"File too large|File size limit exceeded"),
}


def judge(phase: Phase, outcome: Exit, log_tail: bytes) -> Ending | None:
    """None if the run goes on to its next phase."""
    if outcome.code == 0:
        return Ending(Reason.FINISHED) if phase is Phase.TRAIN else None
    if outcome.out_of_memory:
        cause = Cause.OUT_OF_MEMORY
    elif outcome.code == 128 + signal.SIGXFSZ:
        cause = Cause.DISK_FULL
    else:
        cause = next(
            (cause for cause, words in _LAST_WORDS.items() if words.search(log_tail)), Cause.EXIT_CODE
        )
    return Ending(Reason.JOB_FAILED, cause, outcome.code)


def describe(ending: Ending, run: Run) -> str:
    if ending.reason is Reason.FINISHED:
        return "finished"
    phase = next((name for name in reversed(run.phase_seconds) if name != Phase.PACK), Phase.PULL)
    cause = f"exit code {ending.exit_code}" if ending.cause == Cause.EXIT_CODE else ending.cause
    reason = ending.reason.label
    return f"{reason} in the {phase} phase" + (f": {cause}" if cause not in (None, reason) else "")
