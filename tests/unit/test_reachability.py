"""Whether the daemon believes that clients can reach its gateway."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gpuyard_protocol.errors import Error
from gpuyard_provider.gateway import reachability
from gpuyard_provider.gateway.certificate import certificate_hash

URL = "https://gateway.invalid:8443"


class Gateway:
    """`answer` is the certificate that the daemon's own probe meets."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.answer, self.own = folder, None, certificate_hash(folder / "pem")
        monkeypatch.setattr(reachability, "probe_gateway", lambda _: self.answer)
        self.restart()

    def restart(self, url=URL):
        self.known = reachability.Reachability(url, self.folder / "pem", self.folder, Mock())

    def passes(self):
        try:
            self.known.check()
        except Error:
            return False
        return True

    def request(self, host=b"gateway.invalid:8443"):
        app = self.known.watching(lambda *_: asyncio.sleep(0))
        asyncio.run(app({"headers": [(b"host", host)]}, None, None))


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    return Gateway(tmp_path, monkeypatch)


@pytest.mark.parametrize("answer", [None, "the router's own"])
def test_a_request_by_the_published_address_outweighs_the_probe_across_restarts(gateway, answer):
    gateway.answer = answer
    assert not gateway.passes()
    for host in (b"localhost:8443", b"gateway.invalid", b"[", b"\xff", b"a:b"):
        gateway.request(host)
    assert gateway.known.is_unreachable
    gateway.request()
    assert not gateway.known.is_unreachable
    gateway.restart()
    assert gateway.passes()
    gateway.restart("https://elsewhere.invalid")
    assert not gateway.passes()


def test_old_requests_do_not_vouch_for_a_gateway_that_has_stopped_answering(gateway):
    gateway.answer = gateway.own
    assert gateway.passes()
    gateway.request()
    gateway.answer = None
    assert not gateway.passes()


def test_a_client_that_never_came_casts_doubt_for_a_while(gateway, monkeypatch):
    gateway.passes()
    gateway.request()
    gateway.known.doubt(since=0)
    assert gateway.passes()
    gateway.known.doubt(since=2**40)
    assert not gateway.passes()
    monkeypatch.setattr(reachability, "time", SimpleNamespace(time=lambda: 2**40))
    assert gateway.passes()
