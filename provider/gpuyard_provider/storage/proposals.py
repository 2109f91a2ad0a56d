"""The moves that wait for the operator's yes. The daemon writes them, and `provider accept` reads them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from gpuyard_protocol.errors import Error
from gpuyard_protocol.local.files import write_private
from gpuyard_protocol.model.validation import Document


class Proposal(Document):
    """For the run `key` to leave the hosts of that `generation`."""

    key: str
    task: int
    generation: int
    hosts: tuple[str, ...]
    why: str

    @property
    def words(self) -> str:
        return f"to go on from its checkpoint on {', '.join(self.hosts)}, as {self.why}"


class _Stored(Document):
    version: Literal[1] = 1
    proposals: tuple[Proposal, ...]


class ProposalStore:
    def __init__(self, state: Path) -> None:
        self._path = state / "proposals.json"
        self._written: _Stored | None = None

    def write(self, proposals: Sequence[Proposal]) -> None:
        if (stored := _Stored(proposals=tuple(proposals))) != self._written:
            write_private(self._path, stored.model_dump_json().encode())
            self._written = stored

    def read(self) -> tuple[Proposal, ...]:
        try:
            return _Stored.model_validate_json(self._path.read_bytes()).proposals
        except FileNotFoundError:
            return ()
        except ValidationError:
            problem = f"{self._path} is damaged, or of a newer release."
            raise Error(f"{problem} Restart the daemon, or upgrade.") from None
