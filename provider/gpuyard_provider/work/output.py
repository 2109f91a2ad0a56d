"""From a container's output to its run's log."""

from gpuyard_protocol.model.units import parse_size
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runs import Run
from gpuyard_provider.work.brief import Brief
from gpuyard_provider.work.masking import masked
from gpuyard_provider.work.workshop import Workshop


def copy_output(shop: Workshop, run: Run, brief: Brief) -> None:
    """Returns when the container's output ends. It may be called again, also by a new daemon."""
    chunks = masked(shop.runtime.output(run.key, run.phase), brief.sealed.secrets.values())
    RunFiles.of(shop.state, run.key).copy_output(chunks, run.log_offset, parse_size(shop.jobs.log_limit))
    for _ in chunks:
        pass
