"""What a job runs, as its spec says."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuyard_protocol.model.spec import Spec
from gpuyard_protocol.model.units import format_size


@dataclass(frozen=True, kw_only=True)
class JobDetails:
    """Unless the job is public, only its client's key can read these. `data` is a URL or a description."""

    name: str | None
    setup: str | None
    entrypoint: tuple[str, ...] | None
    command: str | tuple[str, ...] | None
    data_command: str | tuple[str, ...] | None
    env: Mapping[str, str]
    data: str | None


def details_of(spec: Spec) -> JobDetails:
    data = spec.data
    return JobDetails(
        name=spec.name,
        setup=spec.setup,
        entrypoint=spec.entrypoint,
        command=spec.command,
        data_command=spec.data_command,
        env=dict(spec.env),
        data=(data.url or f"{data.kind} of {format_size(data.size)}") if data else None,
    )
