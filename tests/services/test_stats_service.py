"""The service as a process, through HTTP."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from gpuyard_devnet.processes import free_port
from gpuyard_protocol.chain.deploy import deploy_market
from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.types import MarketId, Reason, Rules
from gpuyard_protocol.wire.reports import LARGEST_REPORT, REPORTS_PATH, SIGNATURE_HEADER, Report
from gpuyard_protocol.wire.signing import sign_report
from gpuyard_stats.service import serve
from support.waiting import eventually

_MAIN = "import json, sys; from gpuyard_stats.service import serve; serve(**json.loads(sys.argv[1]))"


class Service:
    def __init__(self, chain, settings):
        self.chain = chain
        self.settings = settings
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{settings['port']}", trust_env=False, timeout=60)

    def start(self):
        argv = [sys.executable, "-c", _MAIN, json.dumps(self.settings)]
        self.process = subprocess.Popen(argv, stderr=subprocess.PIPE, text=True)

    def stop(self, number):
        self.process.send_signal(number)
        errors = self.process.communicate(timeout=90)[1]
        return self.process.returncode, errors

    def catch_up(self):
        head = self.chain.node.block().number

        def reached():
            assert self.process.poll() is None, self.process.stderr.read()
            with suppress(httpx.TransportError):
                return self.http.get("/healthz").json() == {"block": head, "error": None}

        eventually(reached)

    def counts(self):
        rows = self.http.get("/v1/stats").json()["frameworkStats"]["unknown"]["cpu"]
        return {name: (row["successCount"], row["modelCount"]) for name, row in rows.items()}

    def post(self, body, *, signer=None, market=None, signature=None):
        if signature is None:
            account = (signer or self.chain.provider).account
            signature = sign_report(account, market or self.chain.reader.market, body)
        return self.http.post(REPORTS_PATH, content=body, headers={SIGNATURE_HEADER: signature}).status_code


@pytest.fixture
def settings(chain, tmp_path):
    return {
        "rpc": chain.rpc,
        "scheduler": chain.scheduler.lower(),
        "database": str(tmp_path / "stats.db"),
        "host": "127.0.0.1",
        "port": free_port(),
        "poll_seconds": 0.1,
    }


@pytest.fixture
def service(chain, settings):
    service = Service(chain, settings)
    service.start()
    try:
        service.catch_up()
        yield service
    finally:
        service.http.close()
        if service.process.returncode is None:
            service.stop(signal.SIGKILL)


def report_of(chain, task, **fields):
    fields = {"fingerprint": chain.reader.task(task).fingerprint, "framework": "PyTorch"} | fields
    return Report(task=task, **fields).model_dump_json().encode()


def test_a_report_moves_a_run_to_its_label_and_outlives_a_kill(chain, service):
    assert service.http.get("/v1/stats").json()["frameworkStats"] == {}
    task = chain.submit(image="team/train:1")
    service.catch_up()
    assert service.post(report_of(chain, task)) == 409

    chain.list_cluster()
    chain.report(task, Reason.JOB_FAILED)
    service.catch_up()
    assert service.counts() == {"train": (0, 1)}
    body = report_of(chain, task, phase_seconds={"train": 1.5})
    assert [service.post(body), service.post(body)] == [204, 204]
    eventually(lambda: service.counts() == {"pytorch": (0, 1)})

    service.stop(signal.SIGKILL)
    chain.report(chain.submit(image="pytorch"), Reason.FINISHED)
    service.start()
    service.catch_up()
    assert service.counts() == {"pytorch": (1, 2)}
    assert service.stop(signal.SIGTERM) == (0, "")


def test_bad_reports_are_refused_and_change_nothing(chain, service):
    chain.list_cluster()
    task = chain.submit()
    service.catch_up()
    body, market = report_of(chain, task), chain.reader.market
    signature = sign_report(chain.provider.account, market, body)

    assert service.post(body, signer=chain.client) == 403
    assert service.post(body, market=MarketId(market.chain_id + 1, market.scheduler)) == 403
    assert service.post(body.replace(b"PyTorch", b"jax"), signature=signature) == 403
    assert service.post(body, signature="0x" + "00" * 65) == 403
    assert service.http.post(REPORTS_PATH, content=body).status_code == 403
    assert service.post(report_of(chain, task, fingerprint="0" * 16)) == 403
    assert service.post(body.replace(b'"task":0', b'"task":4294967295')) == 409
    for malformed in (b"", b"\xff", b"[" * 4000, b"{}", b'{"\\ud800":1}', body.replace(b"Py", b"\\u0000")):
        assert service.post(malformed) == 422
    assert service.post(body.ljust(LARGEST_REPORT + 1)) == 413

    chain.report(task, Reason.FINISHED)
    service.catch_up()
    assert service.counts() == {"train": (1, 1)}
    assert service.post(body.ljust(LARGEST_REPORT)) == 204
    assert service.stop(signal.SIGINT) == (0, "")


def test_a_large_body_is_refused_before_its_end(service):
    unfinished = (
        b"Content-Length: 1000000000\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n2000\r\n" + b" " * 0x2000 + b"\r\n",
    )
    for rest in unfinished:
        with socket.create_connection(("127.0.0.1", service.settings["port"]), timeout=60) as connection:
            connection.sendall(b"POST /v1/reports HTTP/1.1\r\nHost: stats\r\n" + rest)
            assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_port_in_use_and_a_database_of_another_market_are_errors(chain, service, settings):
    with pytest.raises(Error, match=r"^Cannot listen on .* already in use\. .*port\.$"):
        serve(**settings)
    with pytest.raises(Error, match=r"^.* indexes another market.*database\.$"):
        serve(**settings | {"port": 0, "scheduler": deploy_market(chain.deployer, Rules())})


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"port": 70000}, "not a port"),
        ({"poll_seconds": 0}, "poll interval"),
        ({"rpc": "nonsense"}, "not an HTTP URL"),
        ({"scheduler": "0x" + "1" * 40}, "has no contract"),
    ],
)
def test_a_wrong_setting_is_an_error_and_leaves_no_database(settings, tmp_path, wrong, words):
    with pytest.raises(Error, match=words):
        serve(**settings | wrong)
    assert not (tmp_path / "stats.db").exists()
