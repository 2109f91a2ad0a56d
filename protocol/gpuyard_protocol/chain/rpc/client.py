"""JSON-RPC to whichever node answers. It tells a refusal from an absence, and never shows a URL's key."""

import re
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from gpuyard_protocol.chain.rpc.transports import HeadListener, open_transport
from gpuyard_protocol.errors import ChainError, RpcUnavailableError
from gpuyard_protocol.local.config import redact_url
from gpuyard_protocol.model.text import printable

_RETURN_SECONDS = 300
_PAUSES = (0.1, 0.4, 1.0)
_DENIED = (401, 402, 403)
_BUSY = re.compile(
    r"rate.?limit|too many requests|request limit|quota|try again|capacity|no server available",
    re.I,
)
# For logs these mean too long a range, and for a broadcast they may be final.
_PASSING = re.compile(r"limit exceeded|execution timeout|internal error", re.I)
_BEHIND = re.compile(
    r"(header|block)( \S+)? not found|header for hash not found|unknown block|BlockOutOfRange|"
    r"beyond current head|invalid block tag|unfinalized",
    re.I,
)
_ASK_FOR_LESS = re.compile(r"\brange|smaller", re.I)
_HEX = re.compile(r"0x(?:[0-9a-fA-F]{2})*")


class NodeError(ChainError):
    """The node answered with an error. `revert_data` is set only if the EVM reverted."""

    def __init__(self, message: str, revert_data: bytes | None) -> None:
        super().__init__(f"The node refused the request: {message}")
        self.revert_data = revert_data


class BehindError(RpcUnavailableError):
    """The node does not have that block yet. Behind a balancer, the next one may."""


class NotANodeError(ChainError):
    """The answer was not JSON-RPC: the URL is wrong, or something in front of the node spoke for it."""


class Rpc:
    """Every method that we call is safe to repeat, so a request that gets no answer is tried again.

    With several URLs it stays with the one that answered, and goes back to the first after a while.
    """

    def __init__(self, urls: str | Sequence[str], listener: HeadListener | None = None) -> None:
        self.requests = 0
        self._endpoints = [_Endpoint(url, listener) for url in ([urls] if isinstance(urls, str) else urls)]
        self._current = self._endpoints[0]
        self._moved_at = 0.0
        self._chain_id: object = None
        self._closed = False

    @property
    def name(self) -> str:
        return self._current.name

    @property
    def pushes_heads(self) -> bool:
        return self._current.transport.pushes_heads

    def request(self, method: str, *params: Any) -> Any:
        if self._closed:
            raise ChainError("This connection to the market is closed.")
        for pause in _PAUSES:
            try:
                return self._ask_any(method, params)
            except BehindError:
                raise  # Only the caller knows whether that block is due.
            except RpcUnavailableError:
                time.sleep(pause)
        return self._ask_any(method, params)

    def number(self, method: str, *params: Any) -> int:
        result = self.request(method, *params)
        if not (isinstance(result, str) and re.fullmatch(r"0x[0-9a-fA-F]+", result)):
            raise ChainError(f"The node at {self.name} gave no number for {method}. Check the RPC URL.")
        return int(result, 16)

    def move_on(self) -> None:
        """Tries the next URL first, as this one's node answers but seems to lag."""
        self._use(self._in_turn()[1 % len(self._endpoints)])

    def close(self) -> None:
        self._closed = True
        for endpoint in self._endpoints:
            endpoint.transport.close()

    def _ask_any(self, method: str, params: tuple[Any, ...]) -> Any:
        if time.monotonic() - self._moved_at > _RETURN_SECONDS:
            self._use(self._endpoints[0])
        failures: list[ChainError] = []
        for endpoint in self._in_turn():
            self._use(endpoint)
            self.requests += 1
            try:
                self._check_chain(endpoint)
                return endpoint.ask(method, params)
            except (RpcUnavailableError, NotANodeError) as error:
                failures.append(error)
        self.move_on()
        raise max(failures, key=lambda error: isinstance(error, RpcUnavailableError))

    def _in_turn(self) -> list["_Endpoint"]:
        first = self._endpoints.index(self._current)
        return self._endpoints[first:] + self._endpoints[:first]

    def _use(self, endpoint: "_Endpoint") -> None:
        if endpoint is not self._current:
            self._current, self._moved_at = endpoint, time.monotonic()

    def _check_chain(self, endpoint: "_Endpoint") -> None:
        if len(self._endpoints) == 1:
            return
        endpoint.chain_id = endpoint.chain_id or endpoint.ask("eth_chainId", ())
        self._chain_id = self._chain_id or endpoint.chain_id
        if endpoint.chain_id != self._chain_id:
            raise NotANodeError(f"The node at {endpoint.name} is on another chain. Check the RPC URLs.")


class _Endpoint:
    def __init__(self, url: str, listener: HeadListener | None) -> None:
        self.name = redact_url(url)
        self.transport = open_transport(url, listener)
        self.chain_id: object = None
        parts = urlsplit(url)
        self._secrets = re.findall(r"[\w-]{12,}", url.replace(parts.hostname or "", ""))
        if parts.password:
            self._secrets = [parts.password, unquote(parts.password), *self._secrets]

    def ask(self, method: str, params: tuple[Any, ...]) -> Any:
        status, answer = self.transport.exchange(method, params)
        if isinstance(answer, dict) and status != 429:
            if isinstance(answer.get("error"), dict):
                refusal = self._refusal(method, answer["error"])
                # Some nodes put an HTTP error on a plain refusal, and some a JSON error on a spent key.
                is_plain = getattr(refusal, "revert_data", None) is not None or _ASK_FOR_LESS.search(
                    str(refusal)
                )
                if is_plain or not (status in _DENIED or status >= 500):
                    raise refusal
            elif "result" in answer:
                return answer["result"]
        if status == 429 or status >= 500:
            raise RpcUnavailableError(f"The node at {self.name} is busy (HTTP {status}).")
        if status in _DENIED:
            raise NotANodeError(f"{self.name} denies access (HTTP {status}). Check the key in the RPC URL.")
        raise NotANodeError(f"{self.name} is not an Ethereum node (HTTP {status}). Check the RPC URL.")

    def _refusal(self, method: str, error: dict[str, Any]) -> ChainError:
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
        if _BEHIND.search(message):
            return BehindError(f"The node at {self.name} is behind: {message[:300]}")
        may_pass = _PASSING.search(message) and method not in ("eth_getLogs", "eth_sendRawTransaction")
        if (may_pass or _BUSY.search(message)) and not _ASK_FOR_LESS.search(message):
            return RpcUnavailableError(f"The node at {self.name} is busy: {message[:300]}")
        return NodeError(message[:300], None)
