"""Finding what a job takes from the client: folders, buckets, secrets and logins."""

import os
from pathlib import Path

from gpuyard._files.include import check_pattern
from gpuyard._request.bucket_path import BucketPath, parse_bucket_path
from gpuyard._request.errors import about
from gpuyard._request.model import JobRequest
from gpuyard._request.request import Sources
from gpuyard._request.secrets import SecretStore
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.config import parse_url
from gpuyard_protocol.model.text import quote


def sources_of(settings: JobRequest) -> Sources:
    env_file = os.fspath(settings.get("env_file") or "") or None
    store = SecretStore(env_file)
    with about("secrets"):
        secrets = store.secrets(settings.get("secrets") or [])
    with about("registry_login"):
        images = [image for image in (settings.get("image"), settings.get("data_image")) if image]
        logins = store.logins(settings.get("registry_login") or [], images)
    with about("workdir"):
        workdir = _folder(os.fspath(place)) if (place := settings.get("workdir")) else None
    with about("data"):
        data = _data(os.fspath(place)) if (place := settings.get("data")) else None
    with about("bucket"):
        bucket = None if (url := settings.get("bucket")) is None else parse_bucket_path(url)
    with about("include"):
        include = tuple(map(check_pattern, settings.get("include") or []))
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
