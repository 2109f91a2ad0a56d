"""Resolving what requests name, once however many share it: their images, their code and their data."""

import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx

from gpuyard._files.url import file_at
from gpuyard._io.input_cache import InputCache
from gpuyard._io.s3 import S3
from gpuyard._progress import Progress
from gpuyard._request.bucket_path import BucketPath
from gpuyard._request.errors import about
from gpuyard._request.request import ParsedRequest
from gpuyard._submit.bucket_inputs import BucketInputs
from gpuyard._submit.images import ImageResolver
from gpuyard._submit.local_inputs import LocalInputs, naming_the_file
from gpuyard_protocol.local.proxies import http_client
from gpuyard_protocol.model.spec import Input
from gpuyard_protocol.wire.bucket import URL_SECONDS

_FRESH_SECONDS = 3600  # A listing's URLs expire, and a sweep may submit for days.


class InputResolver:
    """What it packs stays in the cache until `close`.

    To use what an earlier run used, give that run's pinned `images`, and its `archives` by label.
    """

    def __init__(
        self,
        s3: S3,
        cache: InputCache,
        progress: Progress,
        images: Mapping[str, str] | None = None,
        archives: Mapping[str, Input] | None = None,
    ) -> None:
        self.images = ImageResolver(self._http, images or {})
        self.local = LocalInputs(self._store, progress)
        self.buckets = BucketInputs(s3, cache, progress)
        self._cache = cache
        self._archives = dict(archives or {})
        self._holder = f"new-{secrets.token_hex(8)}"
        self._remote: dict[BucketPath | str, Input] = {}
        self._listed_at: dict[BucketPath, float] = {}
        self._client: httpx.Client | None = None

    def resolve(self, request: ParsedRequest) -> ParsedRequest:
        """Reads, and sends nothing."""
        sources = request.sources
        with about("image"):
            train_image = self.images.pin(request.train_image, sources.logins)
        with about("data_image"):
            data_image = self.images.pin(request.data_image, sources.logins)
        with about("bucket"):
            if sources.bucket:
                self.buckets.check(sources.bucket)
        with about("data"):
            data = self._remote_data(sources.data)
        archives = self._archives or self.local.archives(sources)
        spec = request.spec.model_copy(update={"code": None, "data": data} | archives)
        return replace(request, train_image=train_image, data_image=data_image, spec=spec)

    def is_stale(self, request: ParsedRequest) -> bool:
        """Whether a resolved request's packed files are gone, or its listing's URLs may not last the job."""
        place = request.sources.data
        if isinstance(place, BucketPath) and time.time() - self._listed_at[place] > _FRESH_SECONDS:
            return True
        return not all(self._cache.find(upload.digest) for upload in request.spec.uploads)

    def close(self) -> None:
        self._cache.release(self._holder)
        if self._client:
            self._client.close()

    def _remote_data(self, place: Path | BucketPath | str | None) -> Input | None:
        if place is None or isinstance(place, Path):
            return None
        if isinstance(place, str):
            if place not in self._remote:
                self._remote[place] = file_at(self._http(), place)
        elif (now := time.time()) - self._listed_at.get(place, 0) > _FRESH_SECONDS:
            self.buckets.check(place)
            listing = self._store(partial(self.buckets.write_listing, place))
            self._remote[place], self._listed_at[place] = listing.model_copy(update={"kind": "listing"}), now
        return self._remote[place]

    def _store(self, write: Callable[[Path], None]) -> Input:
        with naming_the_file():
            return self._cache.store(self._holder, write, URL_SECONDS)

    def _http(self) -> httpx.Client:
        """Made on first use, as loading the certificates takes a while."""
        self._client = self._client or http_client(timeout=20, headers={"Accept-Encoding": "identity"})
        return self._client
