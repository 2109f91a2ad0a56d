"""JSON-RPC over HTTP. It tells a node's refusal from its absence, and never shows a URL's key."""

import re
import time
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx
from pydantic_core import from_json

from gpuyard_protocol.errors import ChainError, RpcUnavailableError
from gpuyard_protocol.model.text import printable
from gpuyard_protocol.settings.config import redact_url

_TIMEOUT = httpx.Timeout(20, connect=5)
_PAUSES = (0.1, 0.4, 1.0)
_BUSY = re.compile(r"rate.?limit|too many requests|try again|capacity|header not found|unknown block", re.I)
_ASK_FOR_LESS = re.compile(r"range|smaller", re.I)
_HEX = re.compile(r"0x(?:[0-9a-fA-F]{2})*")


class NodeError(ChainError):
    """The node answered with an error. `revert_data` is set only if the EVM reverted."""

    def __init__(self, message: str, revert_data: bytes | None) -> None:
        super().__init__(f"The node refused the request: {message}")
        self.revert_data = revert_data


class NotANodeError(ChainError):
    """The answer was not JSON-RPC: the URL is wrong, or something in front of the node spoke for it."""


class Rpc:
    """Every method that we call is safe to repeat, so a request that gets no answer is tried again."""

    def __init__(self, url: str) -> None:
        self.name = redact_url(url)
        self._url = url
        parts = urlsplit(url)
        self._secrets = re.findall(r"[\w-]{12,}", url.replace(parts.hostname or "", ""))
        if parts.password:
            self._secrets = [parts.password, unquote(parts.password), *self._secrets]
        self._http = httpx.Client(timeout=_TIMEOUT)

    def request(self, method: str, *params: Any) -> Any:
        if self._http.is_closed:
            raise ChainError("This connection to the market is closed.")
        for pause in _PAUSES:
            try:
                return self._request_once(method, params)
            except RpcUnavailableError:
                time.sleep(pause)
        return self._request_once(method, params)

    def number(self, method: str, *params: Any) -> int:
        result = self.request(method, *params)
        if not (isinstance(result, str) and re.fullmatch(r"0x[0-9a-fA-F]+", result)):
            raise ChainError(f"The node at {self.name} gave no number for {method}. Check the RPC URL.")
        return int(result, 16)

    def close(self) -> None:
        self._http.close()

    def _request_once(self, method: str, params: tuple[Any, ...]) -> Any:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        try:
            response = self._http.post(self._url, json=body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            problem = "timed out" if isinstance(error, httpx.TimeoutException) else "does not answer"
            raise RpcUnavailableError(f"The node at {self.name} {problem}. Check the RPC URL.") from None
        try:
            # eth_account raises the recursion limit so far that deep nesting crashes the json module.
            answer = from_json(response.content)
        except ValueError:
            answer = None
        if isinstance(answer, dict) and response.status_code != 429:
            if isinstance(answer.get("error"), dict):
                raise self._refusal(answer["error"])
            if "result" in answer:
                return answer["result"]
        if response.status_code == 429 or response.is_server_error:
            raise RpcUnavailableError(f"The node at {self.name} is busy (HTTP {response.status_code}).")
        if response.status_code in (401, 403):
            raise NotANodeError(
                f"{self.name} denies access (HTTP {response.status_code}). Check the key in the RPC URL."
            )
        raise NotANodeError(
            f"{self.name} is not an Ethereum node (HTTP {response.status_code}). Check the RPC URL."
        )

    def _refusal(self, error: dict[str, Any]) -> ChainError:
        message = " ".join(printable(str(error.get("message"))).split())
        for secret in self._secrets:
            message = message.replace(secret, "…")
        data = error.get("data")
        if isinstance(data, dict):  # Hardhat nests it.
            data = data.get("data")
        if isinstance(data, str) and _HEX.fullmatch(data) and data != "0x":
            return NodeError(message[:300], bytes.fromhex(data[2:]))
        if "revert" in message.lower():
            return NodeError(message[:300], b"")
        if _BUSY.search(message) and not _ASK_FOR_LESS.search(message):
            return RpcUnavailableError(f"The node at {self.name} is busy: {message[:300]}")
        return NodeError(message[:300], None)
