"""From a container's output to its run's log."""

from collections.abc import Generator
from contextlib import suppress

from gpuyard_protocol.model.units import parse_size
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runs import Run
from gpuyard_provider.runtime.interface import OutputCutError
from gpuyard_provider.work.brief import Brief
from gpuyard_provider.work.log_writer import write_log
from gpuyard_provider.work.masking import masked
from gpuyard_provider.work.workshop import Workshop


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
