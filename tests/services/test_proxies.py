"""Reaching a node through the SOCKS proxy that the environment names."""

import os
import select
import socket
import socketserver
import threading
from contextlib import closing, suppress

import pytest

from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.errors import InputError, RpcUnavailableError


class Socks5(socketserver.BaseRequestHandler):
    """Connects to loopback only, whatever host is asked for."""

    def handle(self):
        with suppress(OSError):
            self.request.recv(300)
            self.request.sendall(self.server.greeting)
            if port := int.from_bytes(self.request.recv(300)[-2:]):
                self.server.ports.append(port)
                with socket.create_connection(("127.0.0.1", port)) as far:
                    self.request.sendall(b"\5\0\0\1" + bytes(6))
                    self._relay({self.request: far, far: self.request})

    def _relay(self, other):
        while data := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
            other[ready].sendall(data)


@pytest.fixture
def socks(monkeypatch):
    monkeypatch.setattr("gpuyard_protocol.chain.rpc.client._PAUSES", ())
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks5) as server:
        server.ports, server.greeting, server.daemon_threads = [], b"\5\0", True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{server.server_address[1]}")
        yield server
        server.shutdown()


@pytest.mark.parametrize("scheme", ["http", "ws"])
@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
def test_a_node_is_reached_through_it_unless_no_proxy_names_it(anvil, socks, scheme, no_proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with closing(Node(anvil.replace("http", scheme))) as node:
        assert node.chain_id == 31337
    assert socks.ports == ([] if no_proxy else [int(anvil.rpartition(":")[2])])


@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_a_proxy_that_speaks_no_socks_is_named(anvil, socks, scheme):
    socks.greeting = b"HTTP/1.1 400 Bad Request\r\n\r\n"
    with closing(Node(anvil.replace("http", scheme))) as node:
        with pytest.raises(RpcUnavailableError, match="through the proxy socks5://127"):
            node.block()
        assert socks.ports == []


@pytest.mark.parametrize("scheme", ["http", "ws"])
@pytest.mark.parametrize("proxy", ["socks4://me:hunter2@127.0.0.1:1", "socks5://127.0.0.1:port", "http://["])
def test_a_proxy_that_cannot_be_used_gets_one_line(anvil, socks, monkeypatch, scheme, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    with pytest.raises(InputError, match="Write a proxy like") as caught:
        Node(anvil.replace("http", scheme)).block()
    assert "hunter2" not in str(caught.value)
