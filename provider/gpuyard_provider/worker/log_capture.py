"""From a container's output to its run's log."""

from collections.abc import Generator
from contextlib import suppress

from gpuyard_protocol.model.units import parse_size
from gpuyard_provider.model.run import Run
from gpuyard_provider.model.runtime import OutputCutError
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.worker.context import Workshop
from gpuyard_provider.worker.job_spec import Brief
from gpuyard_provider.worker.logs.masking import masked
from gpuyard_provider.worker.logs.writer import write_log


def copy_output(shop: Workshop, run: Run, brief: Brief) -> None:
    """Returns when the container's output ends. It may be called again, also by a new daemon."""
    files, limit = RunFiles.of(shop.state, run.key), parse_size(shop.jobs.log_limit)
    while True:
        chunks = shop.runtime.output(run.key, run.phase)
        try:
            with suppress(OutputCutError):
                return write_log(files, run.log_offset, limit, masked(chunks, brief.sealed.secrets.values()))
        finally:
            if isinstance(chunks, Generator):  # A container waits for a reader that is still attached.
                chunks.close()
