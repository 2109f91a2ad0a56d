"""The images in an engine that speaks Docker's API."""

from collections.abc import Iterator
from dataclasses import asdict

from docker.errors import APIError, NotFound

from gpuyard_protocol.model.images import Image, Login
from gpuyard_provider.model.runtime import ImageFacts
from gpuyard_provider.runtime.docker.client import DockerClient
from gpuyard_provider.runtime.errors import pull_failure


class DockerImages:
    def __init__(self, engine: DockerClient) -> None:
        self._engine = engine

    def pull(self, image: Image, login: Login | None = None) -> Iterator[int]:
        downloaded: dict[str, int] = {}
        with self._engine() as api:
            try:
                # An empty auth_config keeps the owner's own registry logins away from strangers' jobs.
                for news in api.pull(
                    image.repository,
                    image.version,
                    stream=True,
                    decode=True,
                    auth_config=asdict(login) if login else {},
                ):
                    if "error" in news:
                        raise pull_failure(image, str(news["error"]))
                    if news.get("status") == "Downloading":
                        downloaded[news.get("id", "")] = (news.get("progressDetail") or {}).get("current", 0)
                    yield sum(downloaded.values())
            except APIError as error:
                raise pull_failure(image, str(error.explanation)) from None

    def describe(self, image: Image) -> ImageFacts | None:
        with self._engine() as api:
            try:
                found = api.inspect_image(str(image))  # type: ignore[no-untyped-call]
            except NotFound:
                return None
        config = found.get("Config") or {}
        return ImageFacts(
            found["Id"],
            config.get("Labels") or {},
            config.get("User") or "root",
            config.get("Env") or [],
            sorted(config.get("Volumes") or []),
            entrypoint=config.get("Entrypoint") or (),
            command=config.get("Cmd") or (),
        )

    def ids(self) -> set[str]:
        with self._engine() as api:
            return set(api.images(all=True, quiet=True))

    def remove(self, image_id: str) -> bool:
        with self._engine() as api:
            try:
                api.remove_image(image_id, noprune=True)
            except APIError as error:
                return isinstance(error, NotFound)
        return True
