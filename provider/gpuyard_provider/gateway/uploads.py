"""Taking a task's inputs in pieces. Only what its spec names is taken, and only if it has that digest."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from gpuyard_protocol.model.spec import Input
from gpuyard_provider.model.run import Phase, Run
from gpuyard_provider.storage.input_cache import InputCache

_SILENCE_SECONDS = 30


def wanted(run: Run, cache: InputCache) -> list[Input]:
    if run.verdict or run.phase is not Phase.PULL:
        return []
    if run.uploads is None:
        raise HTTPException(404, "The task is not ready for its inputs yet.")
    return [upload for upload in run.uploads if not cache.has(run.client, upload.digest)]


async def receive_piece(request: Request, run: Run, cache: InputCache, digest: str, offset: int) -> None:
    size = next((upload.size for upload in wanted(run, cache) if upload.digest == digest), None)
    if size is None:
        raise HTTPException(409, "The task does not wait for that input.")
    if offset + int(request.headers.get("content-length", 0)) > size:
        raise HTTPException(413, "That is more than the task's spec says.")
    with cache.writing(run.client, digest) as part:
        if part is None or cache.arrived(run.client, digest) != offset:
            raise HTTPException(409, "The input does not go on at that offset now. Ask again.")
        try:
            await _append(request, part, lambda: cache.note_heard(run.client))
        except (ClientDisconnect, TimeoutError):
            raise HTTPException(408, "The piece did not arrive whole.", {"Connection": "close"}) from None
        except OSError:
            raise HTTPException(507, "The provider cannot store it.", {"Connection": "close"}) from None
        if part.stat().st_size == size and not await run_in_threadpool(
            cache.keep_if_sound, run.client, digest
        ):
            raise HTTPException(422, "The input does not have its digest.")


async def _append(request: Request, part: Path, on_bytes: Callable[[], None]) -> None:
    chunks = request.stream()
    with part.open("ab") as file:
        while chunk := await asyncio.wait_for(anext(chunks, b""), _SILENCE_SECONDS):
            on_bytes()
            await run_in_threadpool(file.write, chunk)
