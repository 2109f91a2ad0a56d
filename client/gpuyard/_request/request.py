"""What a user asks for, checked and turned into what the contract takes."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

from pydantic_core import to_json

from gpuyard._request.fields import Settings, about
from gpuyard._request.gpu_choice import GpuChoice, parse_choice
from gpuyard._request.sources import Sources, sources_of
from gpuyard._request.terms import terms_of
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.addresses import parse_address
from gpuyard_protocol.model.images import parse_image
from gpuyard_protocol.model.labels import image_name, normalise
from gpuyard_protocol.model.spec import VERSION, Spec, build_spec, encode_spec
from gpuyard_protocol.model.text import quote, suggestion
from gpuyard_protocol.model.types import Rules, Terms
from gpuyard_protocol.model.units import Amount, Currency, parse_duration, parse_size

MAX_PROVIDERS = 8
LARGEST_SEALED = 11_000  # With its readers' keys and in base64, it then fits a spec.
_BUCKET_BYTES = 2_500  # A presigned URL with a session's token, and the client's own note.
PUBLIC_NOTICE = (
    "This job is public: anyone can read its name, commands, variables and data source on chain, for ever."
)


class JobRequest(TypedDict, total=False):
    """The arguments of `Market.submit`, which are also the keys of a job file. A job needs `gpu`.

    Durations are text such as "90m", or seconds, and sizes are text such as "16GB", or bytes. `max_price` is
    per hour, in whole coins. With no `image`, the stats service's preset for the framework gives it.
    `secrets` has names, whose values are in the environment or in `env_file`, or it maps names to values.
    The name, the commands, `env` and the data's source are sealed, unless the job is `public`.
    """

    name: str | None
    gpu: str
    memory: str | int | None
    disk: str | int | None
    image: str | None
    registry_login: Sequence[str] | None
    workdir: str | os.PathLike[str] | None
    include: Sequence[str] | None
    shell: str | None
    setup: str | None
    entrypoint: Sequence[str] | None
    command: str | Sequence[str] | None
    data: str | os.PathLike[str] | None
    data_image: str | None
    data_command: str | Sequence[str] | None
    env: Mapping[str, str] | None
    secrets: Sequence[str] | Mapping[str, str] | None
    env_file: str | os.PathLike[str] | None
    bucket: str | None
    checkpoint_every: str | int | None
    resumable: bool | None
    framework: str | None
    task_type: str | None
    model: str | None
    public: bool | None
    providers: Sequence[str] | None
    replicas: int | None
    max_price: Amount | None
    time_limit: str | int | None
    max_wait: str | int | None
    retries: int | None
    heartbeat: str | int | None


@dataclass(frozen=True)
class Need:
    """A request that is sound, and has not yet met the clusters. With no `max_price`, they set it."""

    data_image: str
    train_image: str
    gpu: GpuChoice
    providers: tuple[str, ...]
    max_price: int | None
    terms: Terms
    spec: Spec
    sources: Sources = field(default_factory=Sources)
    replicas: int = 1
    public: bool = False
    has_temporary_keys: bool = False  # For its bucket, which it may therefore lose while it runs.

    @cached_property
    def is_sealed(self) -> bool:
        return self.sources.are_sealed or (not self.public and self.spec.has_private_fields)

    @property
    def is_exposed(self) -> bool:
        return self.public and self.spec.has_private_fields

    @cached_property
    def spec_version(self) -> int:
        return VERSION if self.is_sealed else self.spec.lowest_version

    @cached_property
    def framework(self) -> str:
        return normalise(self.spec.framework) or image_name(self.train_image)

    @cached_property
    def task_type(self) -> str | None:
        return normalise(self.spec.task_type)

    @property
    def has_bucket(self) -> bool:
        return bool(self.sources.bucket or self.spec.bucket)

    @property
    def needs_gateway(self) -> bool:
        return not self.has_bucket or self.has_temporary_keys

    @cached_property
    def cache_name(self) -> str | None:
        """The train image, as a provider that has it would name it."""
        try:
            return str(parse_image(self.train_image).in_full())
        except InputError:
            return None


def check_request(request: JobRequest, rules: Rules, currency: Currency) -> Need:
    settings = _with_known_keys(request)
    if settings.get("gpu") is None:
        raise InputError("A job needs `gpu`, such as H100:2, any or cpu.")
    train_image, data_image = _images(settings)
    spec, sources = _spec(settings), sources_of(settings)
    with about("secrets"):
        for name in spec.env.keys() & sources.secrets.keys():
            raise InputError(f"{name} is both in `env` and in `secrets`. Keep one.")
    with about("data"):
        if settings.flag("public") and isinstance(sources.data, str) and re.search("[?@]", sources.data):
            raise InputError(
                "A data URL with a query or a login may hold a password, and a public job would put it on "
                "chain. Drop `public`, or have the command fetch the URL from a secret."
            )
    return Need(
        data_image=data_image,
        train_image=train_image,
        gpu=settings.text("gpu", parse_choice) or parse_choice(""),
        providers=settings.parsed("providers", _providers) or (),
        max_price=settings.parsed("max_price", currency.parse_price),
        terms=terms_of(settings, rules, expires=sources.expires),
        spec=spec,
        sources=sources,
        public=settings.flag("public"),
        replicas=settings.count("replicas", range(1, MAX_PROVIDERS + 1), 1),
    )


def check_size(need: Need) -> None:
    """Before the quote, so that a dry run finds it, and no sweep stops halfway."""
    size, sources = len(encode_spec(need.spec)), need.sources
    size += len(to_json([sources.secrets, sources.logins])) + _BUCKET_BYTES * need.has_bucket
    if need.is_sealed and size > LARGEST_SEALED:
        raise InputError(
            f"The job's commands, env and secrets take {size} bytes, and the limit is {LARGEST_SEALED}. "
            "Move the long parts into the workdir or the image."
        )


def _with_known_keys(request: object) -> Settings:
    if not isinstance(request, Mapping):
        raise InputError(f"A job request is a dict, and {quote(request)} is not one.")
    for key in request.keys() - JobRequest.__annotations__:
        raise InputError(f"{quote(key)} is not a job setting.{suggestion(key, JobRequest.__annotations__)}")
    return Settings(request)


def _images(settings: Settings) -> tuple[str, str]:
    for key in ("image", "data_image"):
        if key == "image" or settings.get(key) != "":
            settings.text(key, parse_image)
    if settings.get("image") is None and not settings.get("framework"):
        raise InputError("A job needs `image`, or a `framework` for which the stats service has a preset.")
    with about("data_command"):
        if settings.get("data_command") and not settings.get("data_image"):
            raise InputError("A data command needs a data image to run in.")
    return settings.get("image") or "", settings.get("data_image") or ""


def _spec(settings: Settings) -> Spec:
    fields: dict[str, Any] = {
        key: settings.get(key)
        for key in (
            "name",
            "shell",
            "setup",
            "command",
            "data_command",
            "env",
            "framework",
            "task_type",
            "model",
        )
    }
    fields["entrypoint"] = None if settings.get("entrypoint") is None else settings.several("entrypoint")
    fields |= {key: settings.parsed(key, parse_size) for key in ("memory", "disk")}
    fields["checkpoint_every"] = settings.parsed("checkpoint_every", parse_duration)
    spec = build_spec(**{key: value for key, value in fields.items() if value is not None})
    with about("setup"):
        if spec.setup and not (spec.command or spec.entrypoint):
            raise InputError("`setup` runs before a command, and this job has none. Give it `command`.")
    encode_spec(spec)
    return spec


def _providers(given: Sequence[str]) -> tuple[str, ...]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    providers = tuple(dict.fromkeys(parse_address(str(provider)) for provider in listed))
    if len(providers) > MAX_PROVIDERS:
        raise InputError(
            f"A job can name at most {MAX_PROVIDERS} providers, and this names {len(providers)}."
        )
    return providers
