"""From a container's output to its run's log."""

from collections.abc import Collection, Generator
from contextlib import suppress

from gpuyard_provider.model.run import Run
from gpuyard_provider.model.runtime import OutputCutError, Runtime
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.worker.logs.masking import masked
from gpuyard_provider.worker.logs.writer import write_log


def copy_output(runtime: Runtime, run: Run, files: RunFiles, limit: int, secrets: Collection[str]) -> None:
    """Returns when the container's output ends. It may be called again, also by a new daemon."""
    while True:
        chunks = runtime.output(run.key, run.phase)
        try:
            with suppress(OutputCutError):
                return write_log(files, run.log_offset, limit, masked(chunks, secrets))
        finally:
            if isinstance(chunks, Generator):  # A container waits for a reader that is still attached.
                chunks.close()
