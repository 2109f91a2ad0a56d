"""A JSON-RPC proxy on loopback that stands before a real node and fails as networks and nodes do.

A fault is a function of `forward`, which asks the node. It returns (status, body), or None to hang up.
"""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from websockets.exceptions import InvalidState
from websockets.frames import Opcode
from websockets.server import ServerProtocol


def drop_request(forward):
    return None


def drop_answer(forward):
    forward()


def repeat(forward):
    forward()
    return forward()


def delay(seconds):
    def fault(forward):
        time.sleep(seconds)
        return forward()

    return fault


def http_status(status=429):
    return lambda forward: (status, b"no")


def rpc_error(message, code=-32000):
    body = {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}
    return lambda forward: (200, json.dumps(body).encode())


class RpcProxy:
    """Use it in a `with`. `hook(method, params)` gives a request's fault, or None. Any path is served."""

    def __init__(self, node_url, hook=lambda method, params: None, websockets=False):
        self.hook = hook
        self.methods = []
        self.subscribers = []
        self._node_url = node_url
        self._planned = {}
        self._lock = threading.Lock()
        self._http = httpx.Client(trust_env=False, timeout=60)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.answer, self._server.subscribers = self._answer, self.subscribers
        self._server.has_websockets = websockets
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._http.close()

    def fail(self, method, fault, times=1):
        """Applies the fault to the next calls of this method, ahead of the hook."""
        with self._lock:
            self._planned.setdefault(method, []).extend([fault] * times)

    def push(self, head):
        for send in list(self.subscribers):
            send({"jsonrpc": "2.0", "method": "eth_subscription", "params": {"result": head}})

    def _answer(self, body):
        request = json.loads(body)
        with self._lock:
            self.methods.append(request["method"])
            planned = self._planned.get(request["method"])
            fault = planned.pop(0) if planned else None
        fault = fault or self.hook(request["method"], request.get("params", []))

        def forward():
            response = self._http.post(self._node_url, json=request)
            return response.status_code, response.content

        return fault(forward) if fault else forward()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))  # Empty if its sender was killed.
        if request and (answer := self.server.answer(request)):
            status, body = answer
            with suppress(ConnectionError):  # The caller may have given up.
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

    def do_GET(self):
        if not self.server.has_websockets:
            return self.send_error(501)
        self._socket, self._sending = ServerProtocol(max_size=None), threading.Lock()
        self._socket.receive_data(self.raw_requestline + self.headers.as_bytes().replace(b"\n", b"\r\n"))
        self._socket.send_response(self._socket.accept(self._socket.events_received()[0]))
        self._send(None)
        with suppress(OSError, RuntimeError):  # The caller or the proxy has gone.
            while data := self.connection.recv(2**16):
                with self._sending:
                    self._socket.receive_data(data)
                self._send(None)
                for frame in self._socket.events_received():
                    if frame.opcode is Opcode.TEXT:
                        self._answer_message(frame.data)
                if self._socket.close_expected():
                    break
        if self._send in self.server.subscribers:
            self.server.subscribers.remove(self._send)
        return None

    def _answer_message(self, body):
        request = json.loads(body)
        if request["method"] == "eth_subscribe":
            self._send({"id": request["id"], "result": "0x1"})
            self.server.subscribers.append(self._send)
        elif answer := self.server.answer(bytes(body)):
            self._send(json.loads(answer[1]) | {"id": request["id"]})

    def _send(self, message):
        with self._sending, suppress(OSError, InvalidState):
            if message:
                self._socket.send_text(json.dumps(message).encode())
            self.connection.sendall(b"".join(self._socket.data_to_send()))

    def log_message(self, *_):
        pass
