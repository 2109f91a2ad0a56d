"""What a devnet has put into a container engine, which may be the user's own and outlive it."""

from pathlib import Path
from typing import Literal

from gpuyard_devnet.images import remove_images
from gpuyard_devnet.private_engine import answers
from gpuyard_protocol.local.files import read_toml, write_toml
from gpuyard_protocol.model.validation import Document
from gpuyard_provider.runtime.docker.runtime import remove_all_runs

_FILE = "footprint.toml"


class Footprint(Document):
    version: Literal[1] = 1
    docker_host: str = ""
    registry: str = ""
    owners: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> "Footprint":
        return read_toml(folder / _FILE, cls) if (folder / _FILE).exists() else cls()

    def write(self, folder: Path) -> None:
        write_toml(folder / _FILE, self)

    def with_owner(self, owner: str) -> "Footprint":
        return self.model_copy(update={"owners": (*self.owners, owner)})

    def erase(self) -> None:
        if self.docker_host and answers(self.docker_host):
            for owner in self.owners:
                remove_all_runs(self.docker_host, owner)
            if self.registry:
                remove_images(self.docker_host, self.registry)
