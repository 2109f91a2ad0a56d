"""Bringing what fills a run's /code, /data and /checkpoint."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from gpuyard_protocol.errors import ResultError
from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.spec import Input
from gpuyard_protocol.model.types import Reason
from gpuyard_protocol.model.units import format_size
from gpuyard_protocol.wire import archive
from gpuyard_protocol.wire.bucket import ListedFile
from gpuyard_provider.health.gateway_access import GatewayAccess
from gpuyard_provider.model.run import Run, RunError
from gpuyard_provider.runtime.pull import PROGRESS_SECONDS
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.transfer.bucket import Bucket
from gpuyard_provider.transfer.content_encoding import decode
from gpuyard_provider.transfer.http import HttpClient, RefusedError
from gpuyard_provider.worker.context import WorkerContext
from gpuyard_provider.worker.job_spec import JobSpec
from gpuyard_provider.worker.missing_inputs import gateway_unreachable

_LONGEST_LINE = 16 * 1024


class _StoppedError(Exception):
    pass


def check_route(gateway: GatewayAccess, job: JobSpec) -> None:
    """Raises unless the job's files have a way in and out: its bucket, or our gateway."""
    if job.sealed.manifest_url:
        return
    if not gateway.is_served:
        raise RunError(
            Reason.DECLINED, Cause.NEEDS_BUCKET, "this provider has no gateway, and the job no bucket"
        )
    if gateway.is_unreachable:
        raise gateway_unreachable()


def gather_inputs(context: WorkerContext, run: Run, job: JobSpec, stopping: threading.Event) -> None:
    """Leaves each archive in the run's files. Returns early if the run is stopping."""
    if job.spec.code or job.spec.data or job.sealed.manifest_url or run.attempt > 1:
        with closing(HttpClient(context.jobs, stopping)) as http, suppress(_StoppedError):
            _Gatherer(context, run, job, http, stopping).gather()


class _Gatherer:
    def __init__(
        self, context: WorkerContext, run: Run, job: JobSpec, http: HttpClient, stopping: threading.Event
    ) -> None:
        self._context, self._run, self._job, self._http, self._stopping = context, run, job, http, stopping
        self._cache, self._files = context.cache, RunFiles.of(context.state, run.key)
        url = job.sealed.manifest_url
        self._bucket = Bucket(http, url, run.attempt) if url else None
        self._told_at = time.monotonic()

    def gather(self) -> None:
        if self._bucket:
            self._bucket.manifest()  # A bucket that does not work must show now, and not after the training.
        for folder, wanted in (("code", self._job.spec.code), ("data", self._job.spec.data)):
            if wanted and not self._files.fill(folder).exists():
                try:
                    self._link(folder, self._archive_of(wanted, folder))
                except RefusedError as error:
                    raise RunError(Reason.JOB_FAILED, Cause.INPUT_MISSING, f"no {folder}: {error}") from None
                except (ResultError, ValueError):
                    message = f"the job's {folder} is not a sound archive or listing"
                    raise RunError(Reason.JOB_FAILED, Cause.INVALID_INPUT, message) from None
        if self._run.attempt > 1 and not self._files.fill("checkpoint").exists():
            self._restore_checkpoint()

    def _link(self, folder: str, source: Path) -> None:
        with archive.reading(source) as (_, members):
            archive.check_entries(members)
        self._files.fill(folder).hardlink_to(source)

    def _archive_of(self, wanted: Input, folder: str) -> Path:
        if wanted.kind == "url":
            url = self._job.sealed.data_url or wanted.url or ""
            name = wanted.model_copy(update={"url": url}).file_name
            name = name if archive.is_plain_name(name) else "data"
            version = hashlib.sha256(json.dumps(["url", wanted.digest, name]).encode()).hexdigest()
            return self._cached(version, folder, lambda part: self._fetch_file(url, name, part))
        if self._bucket:
            url = self._bucket.input_url(wanted.digest)
            what = folder if wanted.kind == "archive" else f"list of the {folder}"
            sent = self._cached(wanted.digest, what, lambda part: self._fetch_upload(url, wanted, part))
        else:
            sent = self._await_upload(wanted, folder)
        if wanted.kind == "archive":
            return sent
        # The URLs differ from one submit to the next, and the files need not.
        content = hashlib.sha256(b"listing")
        for file in _listed(sent):
            content.update(json.dumps([file.name, file.size, file.etag, file.url.partition("?")[0]]).encode())
        return self._cached(content.hexdigest(), folder, lambda part: self._fetch_listed(sent, part))

    def _cached(self, digest: str, what: str, fetch: Callable[[Path], None]) -> Path:
        """Of several runs that want it, one downloads it."""
        client = self._run.client
        while True:
            with self._cache.writing(client, digest) as part:
                if self._cache.has(client, digest):
                    self._files.say(f"the {what} is in the provider's cache")
                    return self._cache.path(client, digest)
                if part:
                    self._files.say(f"downloading the {what}")
                    try:
                        fetch(part)
                        self._cache.keep(part)
                    finally:
                        part.unlink(missing_ok=True)
                    return self._cache.path(client, digest)
            self._pause()

    def _await_upload(self, wanted: Input, folder: str) -> Path:
        """MissingInputs stops a run whose client has gone."""
        client = self._run.client
        if not self._cache.has(client, wanted.digest):
            self._files.say(f"waiting for the client to send the {folder}")
        while not self._cache.has(client, wanted.digest):
            self._cache.finish(client, wanted.digest, wanted.size)
            self._check_disk()
            self._pause()
        return self._cache.path(client, wanted.digest)

    def _fetch_upload(self, url: str, wanted: Input, part: Path) -> None:
        self._http.download(url, part, self._note_size)
        if archive.file_digest(part) != wanted.digest:
            raise RefusedError("the job's bucket", "holds other bytes than the job was submitted with")

    def _fetch_file(self, url: str, name: str, part: Path) -> None:
        with closing(archive.Writer(part)) as writer:
            self._add(writer, name, url, None, 0)

    def _fetch_listed(self, listing: Path, part: Path) -> None:
        with closing(archive.Writer(part)) as writer:
            for file in _listed(listing):
                self._add(writer, file.name, file.url, file.etag, part.stat().st_size)

    def _add(self, writer: archive.Writer, name: str, url: str, etag: str | None, before: int) -> None:
        piece = self._files.fill("download")
        try:
            encoding = self._http.download(url, piece, lambda size: self._note_size(before + size), etag=etag)
            if etag is None:  # A bucket's objects are taken as they are stored, as AWS's tools take them.
                decode(piece, encoding, name, self._note_size)
            self._check_disk(piece.stat().st_size)
            with piece.open("rb") as content:
                writer.add_file(name, content, piece.stat().st_size)
        finally:
            piece.unlink(missing_ok=True)

    def _restore_checkpoint(self) -> None:
        """The newest, whether it is in the bucket or was left on this machine."""
        download, found = self._files.fill("download"), dict[int, Path]()
        try:
            if self._bucket and (attempt := self._bucket.get_checkpoint(download, self._note_size)):
                found[attempt] = download
            for earlier in self._context.runs.of_job(self._run.job):
                left = RunFiles.of(self._context.state, earlier.key).checkpoint
                if earlier.is_earlier_attempt_of(self._run) and left.exists():
                    found[earlier.attempt] = left
            for attempt in sorted(found, reverse=True):
                with suppress(ResultError, FileNotFoundError):
                    self._link("checkpoint", found[attempt])
                    return self._files.say(f"going on from the checkpoint of attempt {attempt}")
        finally:
            download.unlink(missing_ok=True)
        return self._files.say("no earlier attempt has left a checkpoint")

    def _note_size(self, size: int) -> None:
        if self._stopping.is_set():
            raise _StoppedError
        if size > (limit := self._context.placement.machine().limits(self._run.size).disk):
            raise RunError(
                Reason.JOB_FAILED, Cause.DISK_FULL, f"an input is larger than {format_size(limit)}"
            )
        self._check_disk()
        if time.monotonic() - self._told_at > PROGRESS_SECONDS:
            self._told_at = time.monotonic()
            self._files.say(f"downloaded {format_size(size)} so far")

    def _check_disk(self, needed: int = 0) -> None:
        if self._context.disk.spare() < needed:
            raise RunError(
                Reason.PROVIDER_FAILED, Cause.HOST_DISK_FULL, "the provider has no room for an input"
            )

    def _pause(self) -> None:
        if self._stopping.wait(0.05):
            raise _StoppedError


def _listed(listing: Path) -> Iterator[ListedFile]:
    with listing.open("rb") as lines:
        for number, line in enumerate(iter(lambda: lines.readline(_LONGEST_LINE), b"")):
            if number == archive.MAX_ENTRIES:
                raise archive.TooManyError
            yield ListedFile.model_validate_json(line)
