"""Where a provider's jobs run: on this host's engine, or on Kubernetes."""

from functools import cached_property
from pathlib import Path

from gpuyard_provider.config import ProviderConfig
from gpuyard_provider.host.machine import Machine, describe_machine, free_for_jobs
from gpuyard_provider.model.runtime import Runtime
from gpuyard_provider.runtime.kubernetes.api import Api
from gpuyard_provider.runtime.kubernetes.nodes import Nodes
from gpuyard_provider.runtime.kubernetes.runtime import KubeRuntime
from gpuyard_provider.runtime.opening import open_runtime


class Premises:
    """A daemon clears away what has its `owner`, so a command's checks have their own."""

    def __init__(self, config: ProviderConfig, state: Path, owner: str = "checks") -> None:
        self._config = config
        self._state = state
        self.kubernetes: KubeRuntime | None = None
        if fleet := config.fleet:
            nodes = Nodes(Api(fleet.kubeconfig), fleet, config.machine)
            self.kubernetes = KubeRuntime(nodes, fleet, config.jobs, owner, state / "data")
        self.runtime: Runtime = self.kubernetes or open_runtime(config.jobs, owner)

    @property
    def machine(self) -> Machine:
        """A fleet's changes as its hosts come and go."""
        return self.kubernetes.nodes.machine() if self.kubernetes else self._own_machine

    @cached_property
    def _own_machine(self) -> Machine:
        config = self._config.machine
        return describe_machine(config, 0 if config.disk else free_for_jobs(self.runtime, self._state))
