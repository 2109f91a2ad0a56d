"""A provider's config, key, machine and market, opened together. Every provider command starts here."""

import hashlib
from pathlib import Path
from types import TracebackType

from gpuyard_protocol.chain.calls import Calls
from gpuyard_protocol.chain.node import Node
from gpuyard_protocol.chain.reader import Reader
from gpuyard_protocol.chain.sender import Sender
from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.types import Profile
from gpuyard_protocol.model.units import parse_size
from gpuyard_provider.config import provider_files
from gpuyard_provider.gateway.certificate import certificate_hash
from gpuyard_provider.journal import Journal
from gpuyard_provider.runtime.docker import DockerRuntime
from gpuyard_provider.runtime.docker_sandbox import Sandbox
from gpuyard_provider.runtime.interface import Runtime


class Provider:
    def __init__(self, config_path: Path | None) -> None:
        self.files = provider_files(config_path)
        self.config = self.files.read_config()
        self.account = self.files.read_key()
        self.address: str = self.account.address
        self.reader = Reader(Node(self.config.rpc), self.config.scheduler)
        # Beside the config, so that the daemon and the owner's commands share it under any user or home.
        records = self.files.config.parent / Path(self.config.state).expanduser()
        self.sender = Sender(self.reader.node, self.account, records)
        self.calls = Calls(self.config.scheduler)
        # Task numbers mean something only in one market, so each market and key has its own records.
        identity = f"{self.reader.node.chain_name} {self.config.scheduler} {self.address}"
        self.owner = hashlib.sha256(identity.encode()).hexdigest()[:12]
        self.state = records / self.owner
        self.journal = Journal(self.state)

    def runtime(self) -> Runtime:
        jobs = self.config.jobs
        return DockerRuntime(jobs.engine, self.owner, Sandbox(jobs.network, parse_size(jobs.log_limit)))

    def publish_profile(self, *, take_over: bool = False) -> None:
        """Refuses a key that another machine serves, as both would run each of its tasks."""
        ours = Profile(self.config.gateway.url, certificate_hash(self.files.certificate))
        published, mark = self.reader.profile(self.address), self.state / "published"
        if (
            published
            and published.certificate_hash != ours.certificate_hash
            and not (mark.exists() or take_over)
        ):
            raise Error(
                f"The key of {self.address} serves another machine, at {published.gateway_url}. "
                "Each needs its own.\nIf that machine is gone, run `gpuyard provider register --take-over`."
            )
        mark.touch()
        if published != ours:
            self.sender.transact(self.calls.set_profile(ours))

    def __enter__(self) -> "Provider":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.journal.close()
        self.sender.close()
        self.reader.node.close()
