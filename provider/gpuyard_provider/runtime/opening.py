from gpuyard_protocol.model.units import parse_size
from gpuyard_provider.config import JobsConfig
from gpuyard_provider.model.runtime import Runtime
from gpuyard_provider.runtime.docker.runtime import DockerRuntime
from gpuyard_provider.runtime.docker.sandbox import Sandbox


def open_runtime(jobs: JobsConfig, owner: str = "checks") -> Runtime:
    dns = [str(server) for server in jobs.dns]
    sandbox = Sandbox(jobs.network, parse_size(jobs.log_limit), jobs.runtime, jobs.allow_networks, dns)
    return DockerRuntime(jobs.engine, owner, sandbox)
