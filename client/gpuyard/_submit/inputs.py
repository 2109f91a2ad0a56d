"""What jobs need from outside, made ready once however many share it: images' digests, code and data."""

import secrets
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import httpx

from gpuyard._files.packing import check_selection, pack
from gpuyard._files.selection import Selection, select_code, select_data
from gpuyard._files.url import file_at
from gpuyard._io.channel import NothingThereError
from gpuyard._request.fields import about
from gpuyard._request.request import Need
from gpuyard._request.sources import BucketPath, Sources
from gpuyard._session import Session
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.proxies import http_client
from gpuyard_protocol.model.images import Image, parse_image
from gpuyard_protocol.model.spec import Input
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.wire import archive
from gpuyard_protocol.wire.bucket import URL_SECONDS, ListedFile
from gpuyard_protocol.wire.registry import RegistryDownError, Repository

_FRESH_SECONDS = 3600  # A listing's URLs expire, and a sweep may submit for days.
_SETTINGS = {"code": "workdir", "data": "data"}


class Supplies:
    """To use what an earlier run used, fill `images`, and `fixed` with its archives by label."""

    def __init__(self, session: Session) -> None:
        self.images: dict[str, str] = {}
        self.fixed: dict[str, Input] = {}
        self._archives: dict[Hashable, Input] = {}
        self._selections: dict[Hashable, Selection] = {}
        self._session = session
        self._holder = f"new-{secrets.token_hex(8)}"
        self._remote: dict[BucketPath | str, Input] = {}
        self._read_at: dict[BucketPath | str, float] = {}
        self._checked: set[str] = set()
        self._uploaded: set[BucketPath] = set()

    def supplied(self, need: Need) -> Need:
        """Reads, and sends nothing."""
        sources = need.sources
        with about("image"):
            train_image = self.pinned(need.train_image, sources)
        with about("data_image"):
            data_image = self.pinned(need.data_image, sources)
        with about("bucket"):
            self._check_bucket(sources.bucket)
        with about("data"):
            data = self._remote_data(sources.data)
        spec = need.spec.model_copy(update={"code": None, "data": data} | self._local(sources))
        return replace(need, train_image=train_image, data_image=data_image, spec=spec)

    def selections(self, sources: Sources) -> dict[str, Selection]:
        """What `supplied` chose from local folders, by label."""
        origins = _origins(sources).items()
        return {label: self._selections[one] for label, one in origins if one in self._selections}

    def pinned(self, name: str, sources: Sources) -> str:
        """One that has a digest is taken as it is, so it serves where only providers reach the registry."""
        if not name or (image := parse_image(name)).is_pinned:
            return name
        if name not in self.images:
            try:
                digest = Repository(self._http, image, sources.logins.get(image.registry)).digest()
            except RegistryDownError as error:
                raise InputError(f"{error} Check the name, or give it as NAME@sha256:DIGEST.") from None
            self.images[name] = str(Image(image.repository, digest))
        return self.images[name]

    def in_bucket(self, bucket: BucketPath, upload: Input, label: str) -> BucketPath:
        """Uploads it unless it is there already."""
        place, session = bucket / f"inputs/{upload.digest}", self._session
        if place not in self._uploaded and not any(
            one["Size"] == upload.size for one in session.s3.objects(place)
        ):
            if (source := session.stash.find(upload.digest)) is None:
                raise InputError(f"The packed {label} is no longer on this machine.")
            with session.progress(f"Uploading the {label}", upload.size) as advance:
                session.s3.upload(place, source, advance)
        self._uploaded.add(place)
        return place

    def close(self) -> None:
        self._session.stash.release(self._holder)
        if "_http" in vars(self):
            self._http.close()

    @cached_property
    def _http(self) -> httpx.Client:
        return http_client(timeout=20, headers={"Accept-Encoding": "identity"})

    def _check_bucket(self, place: BucketPath | None) -> None:
        if place and place.bucket not in self._checked:
            try:
                self._session.s3.check(place)
            except NothingThereError:
                raise InputError(f"There is no bucket {place.bucket}.") from None
            self._checked.add(place.bucket)

    def _local(self, sources: Sources) -> dict[str, Input]:
        """By label: the workdir as `code`, and local `data`."""
        if self.fixed:
            return self.fixed
        origins = _origins(sources)
        for label, origin in origins.items():
            if origin not in self._selections:
                with about(_SETTINGS[label]), _naming_the_file():
                    self._selections[origin] = _select(label, sources)
        used = {one for chosen in self.selections(sources).values() for one in chosen.used_patterns}
        with about("include"):
            for pattern in (one for one in sources.include if one not in used and one[0] != "!"):
                raise InputError(
                    f"`include` has {quote(pattern)}, which matches nothing in the workdir or in a data "
                    "folder. A pattern starts from that folder."
                )
        for label, origin in origins.items():
            if origin not in self._archives:
                with about(_SETTINGS[label]):
                    self._archives[origin] = self._packed(label, self._selections[origin])
        return {label: self._archives[origin] for label, origin in origins.items()}

    def _remote_data(self, place: Path | BucketPath | str | None) -> Input | None:
        if place is None or isinstance(place, Path):
            return None
        is_stale = (
            isinstance(place, BucketPath) and time.time() - self._read_at.get(place, 0) > _FRESH_SECONDS
        )
        if place not in self._remote or is_stale:
            self._read_at[place] = time.time()
            self._remote[place] = (
                file_at(self._http, place) if isinstance(place, str) else self._listing(place)
            )
        return self._remote[place]

    def _packed(self, label: str, selection: Selection) -> Input:
        check_selection(selection, label)
        progress = self._session.progress
        made = self._stashed(lambda target: pack(selection, target, f"Packing the {label}", progress))
        return made.model_copy(update={"links": any(one.target for one in selection.entries)})

    def _stashed(self, write: Callable[[Path], None]) -> Input:
        stash = self._session.stash
        stash.prune()
        draft = stash.folder(self._holder) / "draft"
        with _naming_the_file():
            write(draft)
        made = Input(digest=archive.file_digest(draft), size=draft.stat().st_size)
        if twin := stash.find(made.digest):  # One copy is enough.
            with suppress(OSError):
                (link := draft.with_name("twin")).hardlink_to(twin)
                link.replace(draft)
        draft.replace(draft.with_name(made.digest))
        stash.keep(self._holder, URL_SECONDS)
        return made

    def _listing(self, place: BucketPath) -> Input:
        """The provider reads the files from the bucket itself, so they never pass through this machine."""
        s3, folder = self._session.s3, (place / "").key

        def write(target: Path) -> None:
            count = 0
            with target.open("w", encoding="utf-8") as lines:
                for one in s3.objects(place):
                    key = one["Key"]
                    if key.endswith("/") or not (key == place.key or key.startswith(folder)):
                        continue
                    name = key.rpartition("/")[2] if key == place.key else key.removeprefix(folder)
                    if not archive.is_plain_name(name):
                        raise InputError(f"The object {quote(key)} cannot be a file.")
                    if (count := count + 1) > archive.MAX_ENTRIES:
                        raise InputError(
                            f"{place} has over {archive.MAX_ENTRIES} files. Pack them into fewer."
                        )
                    url = s3.presign("get", BucketPath(place.bucket, key))
                    print(
                        ListedFile(name=name, size=one["Size"], etag=one["ETag"], url=url).model_dump_json(),
                        file=lines,
                    )
            if not count:
                raise InputError(f"There is nothing at {place}.")

        self._check_bucket(place)
        return self._stashed(write).model_copy(update={"kind": "listing"})


def _origins(sources: Sources) -> dict[str, Hashable]:
    """For each local input, all that decides its files."""
    data = sources.data if isinstance(sources.data, Path) else None
    inner = data if data and sources.workdir and data.is_relative_to(sources.workdir) else None
    shared = (sources.include, sources.env_file)
    origins = {"code": (sources.workdir, "code", inner, *shared), "data": (data, "data", *shared)}
    return {label: origin for label, origin in origins.items() if origin[0]}


def _select(label: str, sources: Sources) -> Selection:
    data = sources.data if isinstance(sources.data, Path) else None
    if label == "code" and sources.workdir:
        return select_code(sources.workdir, sources.include, sources.env_file, data)
    assert data
    return select_data(data, sources.include, sources.env_file)


@contextmanager
def _naming_the_file() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot pack {error.filename or 'the files'}: {error.strerror or error}.") from None
