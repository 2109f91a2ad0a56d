"""The devnet's images: pushed to its registry, and pulled into the engine so that a job starts at once."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import docker
from docker.errors import DockerException, NotFound

from gpuyard_devnet import oci
from gpuyard_devnet.layers import ENVIRONMENT, layer, python_layer, shell_layer
from gpuyard_protocol.errors import Error

_SOURCES = Path(__file__).parent / "demo_images"


def publish_images(docker_host: str, registry: str) -> dict[str, str]:
    """Publish `data`, `train` and `shell`, and return their references by digest."""
    base = [shell_layer(), python_layer()]
    data = [*base, _app_layer("write_digits.py", "digits.csv.gz", "CREDIT.md")]
    train = [*base, _app_layer("train_digits.py")]
    framework = {"gpuyard.framework": "python"}
    return {
        "data": _publish(docker_host, registry, "data", data, ["python3", "/app/write_digits.py"]),
        "train": _publish(
            docker_host, registry, "train", train, ["python3", "/app/train_digits.py"], labels=framework
        ),
        "shell": publish_shell_image(docker_host, registry, "shell", command=["/bin/sh"]),
    }


def publish_shell_image(
    docker_host: str,
    registry: str,
    name: str,
    *,
    command: list[str],
    user: str | None = None,
    labels: dict[str, str] | None = None,
) -> str:
    """Publish a busybox whose CMD is `command` as `gpuyard/<name>`, and return its reference by digest."""
    return _publish(docker_host, registry, name, [shell_layer()], command, user=user, labels=labels)


def remove_images(docker_host: str, registry: str) -> None:
    """Remove from the engine every image of `registry`, and the containers that would keep one there."""
    prefix = f"{registry}/"
    with _engine(docker_host, f"remove the images of {registry}") as api:
        for container in api.containers(all=True):
            if container["Image"].startswith(prefix):
                with suppress(NotFound):
                    api.remove_container(container["Id"], force=True, v=True)
        for image in api.images():
            # By name, not by id: another devnet on this engine has the same image under its own name.
            for name in (image.get("RepoTags") or []) + (image.get("RepoDigests") or []):
                if name.startswith(prefix):
                    with suppress(NotFound):
                        api.remove_image(name)


def _app_layer(*names: str) -> bytes:
    return layer({f"app/{name}": _SOURCES / name for name in names})


def _publish(
    docker_host: str,
    registry: str,
    name: str,
    layers: Sequence[bytes],
    command: list[str],
    *,
    user: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> str:
    settings = {"Cmd": command, "Env": ENVIRONMENT, "User": user or "", "Labels": labels or {}}
    reference = oci.push(registry, f"gpuyard/{name}", layers, settings)
    with _engine(docker_host, f"pull {reference}") as api:
        for event in _pull(api, reference):
            if "error" in event:  # A pull that fails midway still has status 200.
                raise DockerException(event["error"])
    return reference


def _pull(api: docker.APIClient, reference: str) -> list[dict[str, object]]:
    if any("Podman" in component["Name"] for component in api.version().get("Components", [])):
        # Podman wants TLS even on loopback, and only its own API can say otherwise.
        query = {"reference": reference, "tlsVerify": "false"}
        response = api.post(f"{api.base_url}/v4.0.0/libpod/images/pull", params=query, timeout=api.timeout)
        response.raise_for_status()
        return [json.loads(line) for line in response.text.splitlines()]
    # An empty auth_config keeps the user's credential helper out of it.
    return list(api.pull(reference, stream=True, decode=True, auth_config={}))


@contextmanager
def _engine(docker_host: str, purpose: str) -> Iterator[docker.APIClient]:
    try:
        with closing(docker.APIClient(docker_host, timeout=120)) as api:
            yield api
    except (DockerException, OSError) as error:
        raise Error(
            f"The engine at {docker_host} could not {purpose}: {error}\n"
            "Check that it is running, on this machine."
        ) from error
