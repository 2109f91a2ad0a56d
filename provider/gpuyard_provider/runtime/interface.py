"""What the daemon asks of a runtime. Every method is safe to call twice."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.images import Image
from gpuyard_protocol.model.spec import Command
from gpuyard_provider.runs import Phase


class EngineError(Error):
    """The engine did not answer, or failed for a reason that is not the job's."""


@dataclass(frozen=True)
class Step:
    """One container of a run."""

    run: str
    phase: Phase
    image: Image
    command: Command | None
    env: Mapping[str, str]
    gpus: tuple[str, ...]
    cpus: float
    memory: int


@dataclass(frozen=True)
class Exit:
    code: int
    out_of_memory: bool


class Runtime(Protocol):
    """A method raises RunError when it knows whose fault a failure is, and EngineError otherwise."""

    def check(self) -> None:
        """Raises unless the engine answers."""

    def pull(self, image: Image) -> Iterator[int]:
        """Yields the bytes moved, at each sign of progress. Asks the registry even for a cached image."""

    def labels(self, image: Image) -> Mapping[str, str]: ...

    def exists(self, run: str, phase: Phase) -> bool: ...

    def create(self, step: Step) -> None: ...

    def start(self, run: str, phase: Phase) -> None:
        """Does nothing to a container that has ever started."""

    def output(self, run: str, phase: Phase) -> Iterator[bytes]:
        """All that the container prints, from its first byte until it stops."""

    def exit(self, run: str, phase: Phase) -> Exit | None:
        """None while it runs."""

    def stop(self, run: str, phase: Phase, grace: int) -> None:
        """SIGTERM, and SIGKILL after `grace` seconds."""

    def read_result(self, run: str) -> Iterator[bytes]:
        """A tar of the stopped train container's /output folder."""

    def runs(self) -> set[str]:
        """The runs of this provider that still have a container or a volume."""

    def remove(self, run: str) -> None: ...
