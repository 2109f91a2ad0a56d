"""What a job takes from the client's own world: folders, buckets, secrets and logins."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard._files.include import check_pattern
from gpuyard._request.fields import Settings, about
from gpuyard._request.secrets import Vault
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.config import parse_url
from gpuyard_protocol.model.images import Login
from gpuyard_protocol.model.text import quote


@dataclass(frozen=True)
class BucketPath:
    bucket: str
    key: str

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(self.bucket, f"{self.key.removesuffix('/')}/{name}" if self.key else name)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"


def parse_bucket_path(text: str) -> BucketPath:
    match = re.fullmatch(r"[sS]3://([\w.-]{3,255})(?:/(.{0,800}))?", text.strip(), re.ASCII)
    if not (match and text.strip().isprintable()):
        shown = "That" if "@" in text else quote(text)
        raise InputError(f"{shown} is not a place in a bucket. Write it like s3://team/folder/.")
    return BucketPath(match[1], match[2] or "")


@dataclass(frozen=True)
class Sources:
    workdir: Path | None = None
    data: Path | BucketPath | str | None = field(default=None, repr=False)
    bucket: BucketPath | None = None
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    logins: Mapping[str, Login] = field(default_factory=dict)
    env_file: Path | None = None
    include: tuple[str, ...] = ()  # Patterns for files to send that would be left out.

    @property
    def are_sealed(self) -> bool:
        return bool(self.bucket or self.secrets or self.logins)

    @property
    def expires(self) -> bool:
        return self.bucket is not None or isinstance(self.data, BucketPath)


def sources_of(settings: Settings) -> Sources:
    vault, given = Vault(env_file := settings.place("env_file")), settings.get("secrets")
    with about("secrets"):
        secrets = vault.secrets(given if isinstance(given, Mapping) else settings.several("secrets"))
    with about("registry_login"):
        images = [image for key in ("image", "data_image") if (image := settings.get(key))]
        logins = vault.logins(settings.several("registry_login"), images)
    with about("workdir"):
        workdir = _folder(place) if (place := settings.place("workdir")) else None
    with about("data"):
        data = _data(place) if (place := settings.place("data")) else None
    bucket = settings.text("bucket", parse_bucket_path)
    with about("include"):
        include = tuple(map(check_pattern, settings.several("include")))
    env_path = absolute(env_file) if env_file else None
    return Sources(workdir, data, bucket, secrets, logins, env_path, include)


def absolute(place: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(place)))  # noqa: PTH111  # Path's raises for ~nobody.


def _folder(place: str) -> Path:
    if not os.path.isdir(path := absolute(place)):  # noqa: PTH112  # Path's raises for a long name.
        raise InputError(f"There is no folder {quote(place)}.")
    return path


def _data(place: str) -> Path | BucketPath | str:
    if "://" not in place:
        # A link keeps its own name: one in Hugging Face's cache leads to a file that is named by its hash.
        folder, name = os.path.split(place)
        return absolute(folder) / name if os.path.isfile(absolute(place)) else _folder(place)  # noqa: PTH113
    if place.lower().startswith("s3://"):
        return parse_bucket_path(place)
    if not place.lower().startswith("http"):
        raise InputError("`data` is a folder, a file, an s3:// path or an https:// URL.")
    return parse_url(place)
