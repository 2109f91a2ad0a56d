"""Finding the values of a job's secrets and logins."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from dotenv.parser import parse_stream

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.images import Login, parse_image
from gpuyard_protocol.model.spec import check_env_name
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.settings.files import read_text

_LARGEST_ENV_FILE = 64 * 1024


def read_env_file(path: Path) -> dict[str, str]:
    """Nothing is expanded, as a password may hold a `$`. No message shows a value."""
    if len(text := read_text(path)) > _LARGEST_ENV_FILE:
        raise InputError(f"{path} is larger than the limit of 64 KB.")
    values: dict[str, str] = {}
    for entry in parse_stream(io.StringIO(text)):
        written = entry.original.string
        line = entry.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        if entry.error or (entry.key and entry.value is None and not entry.key.isidentifier()):
            raise InputError(f"{path}, line {line}: this is not NAME=value, or a quote is not closed.")
        if entry.key and entry.value is not None:
            if entry.value[:1] in tuple("\u201c\u201e\u2018"):
                raise InputError(f"{path}, line {line}: the value has curly quotes. Retype them.")
            values[entry.key] = entry.value
    return values


class Vault:
    """The environment, and then a .env file."""

    def __init__(self, env_file: str | None) -> None:
        self._path = Path(os.path.expanduser(env_file or ".env"))  # noqa: PTH111
        self._named = env_file is not None

    def secrets(self, wanted: Sequence[str] | Mapping[str, str]) -> dict[str, str]:
        for name in wanted:
            try:
                check_env_name(name if isinstance(name, str) and "=" not in name else "NAME=value")
            except ValueError as error:
                raise InputError(
                    f"{error}. A secret's value comes from the environment or from .env."
                ) from None
        values = {name: wanted[name] if isinstance(wanted, Mapping) else self._value(name) for name in wanted}
        for name, value in values.items():
            if not value:
                raise InputError(f"The secret {name} has no value. Export it, or put it in {self._path}.")
            if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
                raise InputError(f"The secret {name} is not text that a program can be given.")
        return {name: value for name, value in values.items() if value}

    def logins(self, hosts: Sequence[str], images: Sequence[str]) -> dict[str, Login]:
        """The variables serve one registry alone, so that its password never goes to another."""
        used = {parse_image(image).registry for image in images}
        logins = {}
        for host in ("docker.io" if one.endswith(".docker.io") else one for one in map(str.lower, hosts)):
            if host not in used:
                raise InputError(
                    f"No image of this job is at {quote(host)}. They are at {', '.join(sorted(used))}."
                )
            user, password = (self._value(f"GPUYARD_REGISTRY_{part}") for part in ("USER", "PASSWORD"))
            logins[host] = (
                Login(user, password) if user and password and len(hosts) == 1 else _docker_login(host)
            )
        return logins

    @cached_property
    def _file(self) -> dict[str, str]:
        return read_env_file(self._path) if self._named or self._path.is_file() else {}

    def _value(self, name: str) -> str | None:
        if value := os.environ.get(name) or self._file.get(name):
            return value
        alike = {value for key, value in self._file.items() if key.lower() == name.lower()}
        return alike.pop() if len(alike) == 1 else None


def _docker_login(host: str) -> Login:
    from docker.auth import load_config
    from docker.errors import DockerException

    try:
        stored = load_config().resolve_authconfig(host) or {}
    except (DockerException, OSError, ValueError):
        stored = {}
    fields = {key.lower(): value for key, value in stored.items()}
    if not (fields.get("username") and fields.get("password")):
        raise InputError(
            f"There is no login for {host}. Set GPUYARD_REGISTRY_USER and GPUYARD_REGISTRY_PASSWORD, "
            f"or run `docker login {host}`."
        )
    return Login(fields["username"], fields["password"])
