"""Carries signed reports and pings to stats services."""

import httpx

from gpuyard_protocol.local.account import Account
from gpuyard_protocol.local.proxies import http_client
from gpuyard_protocol.model.types import MarketId
from gpuyard_protocol.wire.reports import SIGNATURE_HEADER
from gpuyard_protocol.wire.signing import Purpose, sign_body


class StatsClient:
    def __init__(self, account: Account, market: MarketId, timeout: float) -> None:
        self._account = account
        self._market = market
        self._http = http_client(timeout=timeout)

    def post(self, service: str, path: str, purpose: Purpose, body: bytes) -> httpx.Response:
        """The answer's body is never read, as a service could send one without end."""
        signature = sign_body(self._account, self._market, purpose, body)
        headers = {SIGNATURE_HEADER: signature, "Content-Type": "application/json"}
        with self._http.stream("POST", service.rstrip("/") + path, content=body, headers=headers) as response:
            return response
