"""The runtime for Docker's API."""

import io
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import docker
import urllib3.exceptions
from docker.errors import APIError, DockerException, NotFound
from docker.utils import kwargs_from_env

from gpuyard_protocol.model.images import Image
from gpuyard_provider.runs import Phase
from gpuyard_provider.runtime.docker_errors import pull_failure, start_failure
from gpuyard_provider.runtime.docker_sandbox import Sandbox, container_config, folders
from gpuyard_provider.runtime.interface import EngineError, Exit, Step

OWNER_LABEL = "gpuyard.owner"
RUN_LABEL = "gpuyard.run"
_CHUNK = 1024 * 1024


class DockerRuntime:
    def __init__(self, host: str | None, owner: str, sandbox: Sandbox) -> None:
        """`owner` marks our containers, so that providers can share an engine."""
        self._host = host
        self._owner = owner
        self._sandbox = sandbox

    @cached_property
    def _api(self) -> docker.APIClient:
        where: dict[str, Any] = {"base_url": self._host} if self._host else dict(kwargs_from_env())
        return docker.APIClient(**where, version="auto", max_pool_size=64)

    def check(self) -> None:
        with self._engine() as api:
            api.ping()

    def pull(self, image: Image) -> Iterator[int]:
        moved: dict[tuple[str, str], int] = {}
        with self._engine() as api:
            try:
                # An empty auth_config keeps the owner's own registry logins away from strangers' jobs.
                for news in api.pull(
                    image.repository, image.version, stream=True, decode=True, auth_config={}
                ):
                    if "error" in news:
                        raise pull_failure(image, str(news["error"]))
                    if current := (news.get("progressDetail") or {}).get("current"):
                        moved[news.get("id", ""), news.get("status", "")] = current
                    yield sum(count for (_, status), count in moved.items() if status == "Downloading")
            except APIError as error:
                raise pull_failure(image, str(error.explanation)) from None

    def labels(self, image: Image) -> Mapping[str, str]:
        return self._image_config(image).get("Labels") or {}

    def exists(self, run: str, phase: Phase) -> bool:
        with self._engine() as api, suppress(NotFound):
            api.inspect_container(self._name(run, phase))
            return True
        return False

    def create(self, step: Step) -> None:
        name = self._name(step.run, step.phase)
        labels = {OWNER_LABEL: self._owner, RUN_LABEL: step.run}
        config = container_config(step, self._sandbox, self._name(step.run, "folder"), labels)
        user = self._image_config(step.image).get("User") or "root"
        with self._engine() as api:
            try:
                if not self.exists(step.run, step.phase):
                    api.create_container_from_config(config, name)  # type: ignore[no-untyped-call]
                if user.partition(":")[0] not in ("root", "0"):
                    api.put_archive(name, "/", _open_folders(step.phase))
            except APIError as error:
                raise start_failure(str(error.explanation)) from None

    def start(self, run: str, phase: Phase) -> None:
        with self._engine() as api:
            if api.inspect_container(self._name(run, phase))["State"]["Status"] in ("created", "configured"):
                try:
                    api.start(self._name(run, phase))
                except APIError as error:
                    raise start_failure(str(error.explanation)) from None

    def output(self, run: str, phase: Phase) -> Iterator[bytes]:
        with self._engine() as api:
            stream = api.logs(self._name(run, phase), stream=True, follow=True)
            try:
                yield from stream
            finally:
                with suppress(OSError, AttributeError):
                    stream.close()

    def exit(self, run: str, phase: Phase) -> Exit | None:
        with self._engine() as api:
            state = api.inspect_container(self._name(run, phase))["State"]
        return None if state["Running"] else Exit(state["ExitCode"] % 256, bool(state["OOMKilled"]))

    def stop(self, run: str, phase: Phase, grace: int) -> None:
        with self._engine() as api, suppress(NotFound):
            api.stop(self._name(run, phase), timeout=grace)

    def read_result(self, run: str) -> Iterator[bytes]:
        with self._engine() as api:
            yield from api.get_archive(self._name(run, Phase.TRAIN), "/output", chunk_size=_CHUNK)[0]

    def runs(self) -> set[str]:
        ours = {"label": f"{OWNER_LABEL}={self._owner}"}
        with self._engine() as api:
            found = api.containers(all=True, filters=ours) + (api.volumes(filters=ours)["Volumes"] or [])
        return {item["Labels"][RUN_LABEL] for item in found}

    def remove(self, run: str) -> None:
        with self._engine() as api:
            for phase in (Phase.DATA, Phase.TRAIN):
                with suppress(NotFound):
                    api.remove_container(self._name(run, phase), force=True, v=True)
            for folder in folders(Phase.TRAIN):
                with suppress(NotFound):
                    api.remove_volume(self._name(run, f"folder-{folder}"))

    def _image_config(self, image: Image) -> dict[str, Any]:
        with self._engine() as api:
            return api.inspect_image(str(image)).get("Config") or {}  # type: ignore[no-untyped-call]

    def _name(self, run: str, part: str) -> str:
        return f"gpuyard-{self._owner}-{run}-{part}"

    @contextmanager
    def _engine(self) -> Iterator[docker.APIClient]:
        try:
            yield self._api
        except APIError as error:
            raise EngineError(f"The container engine failed: {error.explanation}") from None
        except (DockerException, OSError, urllib3.exceptions.HTTPError):
            where = f" at {self._host}" if self._host else ""
            raise EngineError(
                f"The container engine{where} does not answer. Start it, or set jobs.engine."
            ) from None


def remove_all_runs(host: str, owner: str) -> None:
    runtime = DockerRuntime(host, owner, Sandbox("none", 0))
    for run in runtime.runs():
        runtime.remove(run)


def _open_folders(phase: Phase) -> bytes:
    """A tar that lets any user write to the phase's folders. A new volume is root's alone."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for folder, writable in folders(phase).items():
            if writable:
                entry = tarfile.TarInfo(folder)
                entry.type, entry.mode = tarfile.DIRTYPE, 0o777
                archive.addfile(entry)
    return content.getvalue()
