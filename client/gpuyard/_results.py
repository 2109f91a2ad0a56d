"""Fetching a result, and trusting it only if it has the digest that is on chain."""

import time
from contextlib import closing
from pathlib import Path

from gpuyard._gateway import GatewayDownError, open_gateway
from gpuyard._session import Session
from gpuyard_protocol.errors import ResultError
from gpuyard_protocol.wire.archive import file_digest, unpack

_TRIES = 5


def fetch_result(session: Session, provider: str, task: int, digest: str, folder: Path) -> None:
    # The part stays if the download breaks, so the next fetch goes on from there.
    part = folder / f".gpuyard-{digest[:16]}.part"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _download(session, provider, task, part)
        if file_digest(part) != digest:
            part.unlink()
            raise ResultError(f"What the provider sent is not the result of task {task}: its digest differs.")
        try:
            unpack(part, folder)
        finally:
            part.unlink()
    except OSError as error:
        raise ResultError(f"Cannot write the result to {folder}: {error.strerror}.") from None


def _download(session: Session, provider: str, task: int, part: Path) -> None:
    failures, size = 0, 0
    while True:
        try:
            with closing(open_gateway(session, provider)) as gateway:
                return gateway.download_result(task, part)
        except GatewayDownError:
            before, size = size, part.stat().st_size if part.exists() else 0
            failures = 1 if size > before else failures + 1
            if failures == _TRIES:
                raise
            time.sleep(failures / 2)
