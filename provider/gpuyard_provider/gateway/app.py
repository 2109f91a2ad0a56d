"""The gateway's routes. Each request is signed by the task's client."""

import asyncio
import time
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import Depends, FastAPI, Header, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from gpuyard_protocol.model.types import MarketId
from gpuyard_protocol.wire.gateway import (
    INPUT_PATH,
    INPUTS_PATH,
    LOG_COMPLETE_HEADER,
    LOG_PATH,
    RESULT_PATH,
    Wanted,
)
from gpuyard_protocol.wire.signing import GatewayRequest
from gpuyard_provider.config import JobsConfig
from gpuyard_provider.gateway.uploads import receive_piece, wanted
from gpuyard_provider.journal import Journal
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runs import Run
from gpuyard_provider.transfer.cache import Cache

_LARGEST_LOG_PAGE = 1024 * 1024
_LONGEST_WAIT = 20


def create_app(market: MarketId, journal: Journal, state: Path, cache: Cache, jobs: JobsConfig) -> FastAPI:
    app = FastAPI(openapi_url=None)

    def clients_run(
        request: Request,
        task: Annotated[int, fastapi.Path(ge=0, lt=2**32)],
        authorization: Annotated[str, Header()] = "",
    ) -> Run:
        signer = GatewayRequest(market, task, request.scope["path"]).signer(authorization, time.time())
        if signer is None:
            raise HTTPException(401, "The signature is missing, malformed or expired. Check your clock.")
        runs = journal.runs_of_task(task)
        if not runs:
            raise HTTPException(404, "This provider has nothing of that task.")
        for run in runs:
            if run.client == signer:
                return run
        raise HTTPException(403, "The request is not signed by the task's client.")

    @app.get(LOG_PATH)
    async def read_log(
        run: Annotated[Run, Depends(clients_run)],
        offset: Annotated[int, Query(ge=0, lt=2**62)] = 0,
        wait: Annotated[float, Query(ge=0, le=_LONGEST_WAIT)] = 0,
    ) -> Response:
        files, deadline = RunFiles.of(state, run.key), time.monotonic() + wait
        while not run.ending and files.log_size() <= offset and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
            run = journal.run(run.key)
        page = await run_in_threadpool(files.read_log, offset, _LARGEST_LOG_PAGE)
        complete = run.ending is not None and len(page) < _LARGEST_LOG_PAGE
        headers = {LOG_COMPLETE_HEADER: "true" if complete else "false"}
        return Response(page, media_type="application/octet-stream", headers=headers)

    @app.get(RESULT_PATH)
    def read_result(run: Annotated[Run, Depends(clients_run)]) -> FileResponse:
        result = RunFiles.of(state, run.key).result
        if not (run.ending and result.exists()):
            raise HTTPException(404, "The task has no result here.")
        return FileResponse(result, media_type="application/x-tar")

    @app.get(INPUTS_PATH)
    def list_wanted(run: Annotated[Run, Depends(clients_run)]) -> Wanted:
        return Wanted(
            inputs={one.digest: cache.arrived(run.client, one.digest) for one in wanted(run, cache)}
        )

    @app.put(INPUT_PATH, status_code=204)
    async def take_piece(
        request: Request,
        run: Annotated[Run, Depends(clients_run)],
        digest: str,
        offset: Annotated[int, Query(ge=0, lt=2**62)] = 0,
    ) -> None:
        await receive_piece(request, run, cache, digest, offset)

    return app
