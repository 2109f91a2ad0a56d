"""The HTTP routes."""

import logging
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from gpuyard_protocol.model.types import MarketId
from gpuyard_protocol.wire.reports import LARGEST_REPORT, REPORTS_PATH, SIGNATURE_HEADER, Report
from gpuyard_stats.database import DatabaseError
from gpuyard_stats.document import StatsDocument
from gpuyard_stats.refresher import Refresher
from gpuyard_stats.reports import EarlyReportError, ForeignReportError, MalformedReportError, take_report
from gpuyard_stats.store import Store

# The signature covers the exact bytes, so the route reads them itself and FastAPI cannot infer this.
_REPORT_BODY = {"required": True, "content": {"application/json": {"schema": Report.model_json_schema()}}}

_log = logging.getLogger(__name__)


class Health(BaseModel):
    """`block` is the newest that the figures include, and `error` is that of the last refresh."""

    block: int | None
    error: str | None


class Refusal(BaseModel):
    detail: str


def create_app(market: MarketId, store: Store, refresher: Refresher) -> FastAPI:
    # The interactive pages would load their scripts from another site.
    app = FastAPI(title="gpuyard stats", version="1", docs_url=None, redoc_url=None)

    @app.get("/healthz")
    async def health() -> Health:
        snapshot = refresher.snapshot
        return Health(block=snapshot.figures.block, error=snapshot.refresh.error)

    @app.get("/v1/stats", response_model=StatsDocument)
    async def stats() -> Response:
        return Response(refresher.snapshot.document, media_type="application/json")

    @app.post(
        REPORTS_PATH,
        status_code=204,
        responses={status: {"model": Refusal} for status in (403, 409, 413, 422, 503)},
        openapi_extra={"requestBody": _REPORT_BODY},
    )
    async def report(
        request: Request, signature: Annotated[str, Header(alias=SIGNATURE_HEADER)] = ""
    ) -> None:
        body = await _read_body(request, LARGEST_REPORT)
        try:
            await run_in_threadpool(take_report, store, market, body, signature)
        except ForeignReportError as error:
            raise HTTPException(403, str(error)) from None
        except EarlyReportError as error:
            raise HTTPException(409, str(error)) from None
        except MalformedReportError as error:
            raise HTTPException(422, str(error)) from None
        except DatabaseError as error:
            _log.warning("A report was not stored. %s", error)
            raise HTTPException(503, "The report could not be stored. Try again later.") from None

    return app


async def _read_body(request: Request, limit: int) -> bytes:
    # On a connection that stays open, the server would read the rest to reach the next request.
    too_large = HTTPException(413, f"The body is over {limit} bytes.", {"Connection": "close"})
    if int(request.headers.get("Content-Length", 0)) > limit:
        raise too_large
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(422, "The body was cut short.") from None
    return body
