"""What a user asks for, checked and turned into what the contract takes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NotRequired, TypedDict

from gpuyard._gpu_choice import GpuChoice, parse_choice
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.addresses import parse_address
from gpuyard_protocol.model.images import parse_image
from gpuyard_protocol.model.names import image_name, normalise
from gpuyard_protocol.model.spec import build_spec, encode_spec
from gpuyard_protocol.model.text import quote, suggestion
from gpuyard_protocol.model.types import Rules, Terms
from gpuyard_protocol.model.units import Amount, Currency, format_duration, parse_duration

MOST_PROVIDERS = 8
MOST_RETRIES = 7
LONGEST_HEARTBEAT = 2**16 - 1

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)_?KEY)$", re.I
)
_SECRET_VALUE = re.compile(
    r"\b(hf_[A-Za-z0-9]{30}|sk-[\w-]{20}|gh[pousr]_\w{30}|github_pat_|AKIA[A-Z0-9]{16}|xox[abp]-)"
    r"|PRIVATE KEY-----|://[^/\s:@]{1,200}:[^/\s@]{1,200}@"
)


class JobRequest(TypedDict):
    """The arguments of `Market.submit`.

    Durations are text such as "90m", or seconds. `max_price` is per hour, in whole coins. With no
    `image`, the stats service's preset for the framework gives it.
    """

    gpu: str
    image: NotRequired[str | None]
    data_image: NotRequired[str | None]
    name: NotRequired[str | None]
    command: NotRequired[str | Sequence[str] | None]
    data_command: NotRequired[str | Sequence[str] | None]
    env: NotRequired[Mapping[str, str] | None]
    framework: NotRequired[str | None]
    task_type: NotRequired[str | None]
    model: NotRequired[str | None]
    providers: NotRequired[Sequence[str] | None]
    max_price: NotRequired[Amount | None]
    time_limit: NotRequired[str | int | None]
    max_wait: NotRequired[str | int | None]
    retries: NotRequired[int | None]
    heartbeat: NotRequired[str | int | None]
    resumable: NotRequired[bool | None]


@dataclass(frozen=True)
class Need:
    """A request that is sound, and has not yet met the clusters. With no `max_price`, they set it."""

    name: str | None
    data_image: str
    train_image: str
    gpu: GpuChoice
    providers: tuple[str, ...]
    max_price: int | None
    terms: Terms
    spec: bytes
    framework: str | None = None
    task_type: str | None = None

    @cached_property
    def cache_name(self) -> str | None:
        """The train image, as a provider that has it would name it."""
        try:
            return str(parse_image(self.train_image).in_full())
        except InputError:
            return None


def check_request(request: JobRequest, rules: Rules, currency: Currency) -> Need:
    _check_keys(request)
    image = request.get("image")
    if image is not None:
        parse_image(image)
    elif not request.get("framework"):
        raise InputError("A job needs `image`, or a `framework` for which the stats service has a preset.")
    if data_image := request.get("data_image") or "":
        parse_image(data_image)
    elif request.get("data_command"):
        raise InputError("A data command needs a data image to run in.")
    spec = build_spec(
        **{
            key: request.get(key)
            for key in ("name", "command", "data_command", "framework", "task_type", "model")
        },
        env=request.get("env") or {},
    )
    for name, value in spec.env.items():
        # EOS_TOKEN=</s> is no secret, and nor is anything else so short.
        if (_SECRET_NAME.search(name) and len(value) >= 8 and "<" not in value) or _SECRET_VALUE.search(
            value
        ):
            raise InputError(
                f"The env entry {name} looks like a secret, and env is public on chain for ever."
            )
    return Need(
        name=spec.name,
        data_image=data_image,
        train_image=image or "",
        gpu=parse_choice(request["gpu"]),
        providers=_providers(request.get("providers") or ()),
        max_price=None if (price := request.get("max_price")) is None else currency.parse_price(price),
        terms=_terms(request, rules),
        spec=encode_spec(spec),
        framework=normalise(spec.framework) or image_name(image or ""),
        task_type=normalise(spec.task_type),
    )


def _check_keys(request: object) -> None:
    if not isinstance(request, Mapping):
        raise InputError(f"A job request is a dict, and {quote(request)} is not one.")
    for key in request.keys() - JobRequest.__annotations__:
        raise InputError(f"{quote(key)} is not a job setting.{suggestion(key, JobRequest.__annotations__)}")
    if not isinstance(request.get("gpu"), str):
        raise InputError("A job needs `gpu`, as text.")
    for key in ("image", "data_image"):
        if not isinstance(request.get(key), str | None):
            raise InputError(f"`{key}` must be text.")


def _terms(request: JobRequest, rules: Rules) -> Terms:
    retries = 3 if request.get("retries") is None else request.get("retries")
    if type(retries) is not int or not 0 <= retries <= MOST_RETRIES:
        raise InputError(f"`retries` must be a whole number from 0 to {MOST_RETRIES}.")
    resumable = request.get("resumable") or False
    if not isinstance(resumable, bool):
        raise InputError("`resumable` must be true or false.")
    return Terms(
        max_price=0,
        time_limit=_duration(request.get("time_limit"), "6h"),
        max_wait=_duration(request.get("max_wait"), "24h"),
        retries=retries,
        heartbeat=_heartbeat(request.get("heartbeat"), rules.min_heartbeat),
        resumable=resumable,
    )


def _heartbeat(given: str | int | None, shortest: int) -> int:
    if given is None:
        return max(30 * 60, shortest)
    if str(given).strip().lower() in ("0", "none"):
        return 0
    if not shortest <= (seconds := parse_duration(given)) <= LONGEST_HEARTBEAT:
        raise InputError(f"In this market a heartbeat is `none`, or from {format_duration(shortest)} to 18h.")
    return seconds


def _duration(given: str | int | None, default: str) -> int:
    return parse_duration(default if given is None else given)


def _providers(given: Sequence[str]) -> tuple[str, ...]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    providers = tuple(dict.fromkeys(parse_address(str(provider)) for provider in listed))
    if len(providers) > MOST_PROVIDERS:
        raise InputError(
            f"A job can name at most {MOST_PROVIDERS} providers, and this names {len(providers)}."
        )
    return providers
