"""Whether a failure is the job's or the machine's, which decides who pays."""

from gpuyard_protocol.model.causes import START_FAILURES, Cause
from gpuyard_protocol.model.types import Reason
from gpuyard_provider.health.monitor import Caretaker
from gpuyard_provider.model.run import Phase, Run, RunError


def blame_start(error: RunError, run: Run, caretaker: Caretaker, *, lost_engine: bool) -> RunError:
    """An engine says "no such file" of a job's command and of a GPU's library, so the checks decide.

    If the data container ran and the machine is well, the train image is why its own does not start.
    Otherwise an image that cannot start would make the work of the data phase free.
    """
    cause = error.cause
    if cause not in START_FAILURES:
        return error
    if fault := Cause.ENGINE_RESTARTED if caretaker.engine_is_stopping() else caretaker.fault_behind(run):
        return RunError(Reason.PROVIDER_FAILED, fault, str(error))
    if run.phase is Phase.TRAIN and run.data_image and not lost_engine:
        return RunError(Reason.JOB_FAILED, Cause.CANNOT_START, str(error))
    return error
