"""Carrying a JSON-RPC request to one node, over HTTP or a WebSocket. No error shows the URL's key."""

import itertools
import json
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import httpx
from pydantic_core import from_json

from gpuyard_protocol.errors import RpcUnavailableError
from gpuyard_protocol.local.config import redact_url
from gpuyard_protocol.local.proxies import http_client_for, proxy_for

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

# Hears each header that a node pushes, and None when it can push no more.
HeadListener = Callable[[dict[str, Any] | None], None]

_CONNECT_SECONDS, _ANSWER_SECONDS = 5, 20
_LARGEST_MESSAGE = 64 * 2**20
_SUBSCRIPTION_ID = 0

# The library would log the URL's path.
_UNHEARD = logging.Logger(__name__, logging.CRITICAL)


class HttpTransport:
    pushes_heads = False

    def __init__(self, url: str) -> None:
        self._url = url
        self._http = http_client_for(url, timeout=httpx.Timeout(_ANSWER_SECONDS, connect=_CONNECT_SECONDS))

    def exchange(self, method: str, params: Sequence[Any]) -> tuple[int, Any]:
        """The HTTP status, and the answer if it is JSON."""
        try:
            response = self._http.post(self._url, json=_request(1, method, params))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _unavailable(self._url, isinstance(error, httpx.TimeoutException)) from None
        return response.status_code, _parse(response.content)

    def close(self) -> None:
        self._http.close()


class SocketTransport:
    """Connects on first use and after each break. A thread hands each answer to the request that waits."""

    def __init__(self, url: str, listener: HeadListener | None) -> None:
        self.pushes_heads = False
        self._url = url
        self._proxy = proxy_for(url)
        self._listener = listener
        self._ids = itertools.count(_SUBSCRIPTION_ID + 1)
        self._lock = threading.Lock()
        self._connecting: Future[ClientConnection] | None = None
        self._waiting: dict[object, Future[Any]] = {}

    def exchange(self, method: str, params: Sequence[Any]) -> tuple[int, Any]:
        from websockets.exceptions import InvalidStatus, WebSocketException

        number, answer = next(self._ids), Future[Any]()
        try:
            socket = self._connect().result()
            self._waiting[number] = answer
            socket.send(json.dumps(_request(number, method, params)))
            return 200, answer.result(_ANSWER_SECONDS)
        except InvalidStatus as error:
            return error.response.status_code, None
        except (WebSocketException, OSError, ValueError) as error:
            self.close()
            raise _unavailable(self._url, isinstance(error, TimeoutError)) from None
        finally:
            self._waiting.pop(number, None)

    def close(self) -> None:
        connecting = self._connecting
        if connecting and connecting.done() and not connecting.exception():
            connecting.result().close()

    def _connect(self) -> "Future[ClientConnection]":
        with self._lock:
            if self._connecting is None:
                self._connecting = Future()
                threading.Thread(target=self._serve, args=[self._connecting], daemon=True).start()
            return self._connecting

    def _serve(self, connecting: "Future[ClientConnection]") -> None:
        from websockets.sync.client import connect

        try:
            with connect(
                self._url,
                open_timeout=_CONNECT_SECONDS,
                close_timeout=1,
                max_size=_LARGEST_MESSAGE,
                logger=_UNHEARD,
                proxy=self._proxy,
            ) as socket:
                if self._listener:
                    socket.send(json.dumps(_request(_SUBSCRIPTION_ID, "eth_subscribe", ["newHeads"])))
                connecting.set_result(socket)
                for message in socket:
                    self._deliver(_parse(message))
        except Exception as error:
            if not connecting.done():
                connecting.set_exception(error)
        finally:
            with self._lock:
                pushed, self.pushes_heads, self._connecting = self.pushes_heads, False, None
                waiting, self._waiting = self._waiting, {}
            for answer in list(waiting.values()):
                answer.set_exception(ConnectionError())
            if pushed and self._listener:
                self._listener(None)

    def _deliver(self, message: Any) -> None:
        with suppress(AttributeError, KeyError, TypeError):  # Whatever else a node says answers nothing.
            if message.get("method") == "eth_subscription" and self._listener:
                self._listener(dict(message["params"]["result"]))
            elif message["id"] == _SUBSCRIPTION_ID:
                self.pushes_heads = "result" in message
            else:
                self._waiting.pop(message["id"]).set_result(message)


def open_transport(url: str, listener: HeadListener | None) -> HttpTransport | SocketTransport:
    return SocketTransport(url, listener) if url.lower().startswith("ws") else HttpTransport(url)


def _request(number: int, method: str, params: Sequence[Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def _parse(content: str | bytes) -> Any:
    try:
        # py_ecc raises the recursion limit so far that deep nesting crashes the json module.
        return from_json(content)
    except ValueError:
        return None


def _unavailable(url: str, timed_out: bool) -> RpcUnavailableError:
    problem = "timed out" if timed_out else "does not answer"
    if proxy := proxy_for(url):
        problem += f" through the proxy {redact_url(proxy)}. Check both, or name the node in NO_PROXY"
    else:
        problem += ". Check the RPC URL"
    return RpcUnavailableError(f"The node at {redact_url(url)} {problem}.")
