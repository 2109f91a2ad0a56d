"""Trying whether a cluster enforces NetworkPolicy. Kubernetes accepts one either way."""

from collections.abc import Sequence

from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.images import parse_image
from gpuyard_provider.model.fleet import Host
from gpuyard_provider.model.run import Phase, RunError
from gpuyard_provider.model.runtime import FleetRuntime, Grant, Limits, Step
from gpuyard_provider.runtime.kubernetes import scripts

_PORT = 8080
_LIMITS = Limits(cpus=0.2, memory=2**26, disk=2**26, processes=32)


def find_policy_gap(
    isolated: FleetRuntime, unrestricted: FleetRuntime, hosts: Sequence[Host], image: str
) -> str | None:
    """What a job could reach that it should not. One pod listens, and one with a job's policy calls it."""
    if (host := next((known.name for known in hosts if not known.why_closed), None)) is None:
        raise Error("The network cannot be tried, as no host is open.")

    def start(runtime: FleetRuntime, run: str, command: str) -> None:
        runtime.remove(run)
        runtime.create(
            Step(run, Phase.TRAIN, parse_image(image).in_full(), command, {}, Grant(), _LIMITS, hosts=(host,))
        )
        runtime.start(run, Phase.TRAIN)

    def reaches(runtime: FleetRuntime, run: str, script: str) -> bool:
        return runtime.execute(run, Phase.TRAIN, ["sh", "-c", script])[0] == 0

    try:
        start(unrestricted, "listener", f"exec timeout 300 httpd -f -p {_PORT} -h /tmp")
        start(isolated, "caller", "exec sleep 300")
        call = scripts.reaches(unrestricted.address("listener", Phase.TRAIN), _PORT)
        if not reaches(unrestricted, "listener", call):
            raise Error("The network cannot be tried, as a pod does not reach its own address.")
        return "a pod can reach another" if reaches(isolated, "caller", call) else None
    except RunError as error:
        if error.cause == Cause.NETWORK_OPEN:
            return str(error)
        raise Error(f"The network cannot be tried: {error}. Check fleet.helper_image.") from None
    finally:
        isolated.remove("caller")
        unrestricted.remove("listener")
