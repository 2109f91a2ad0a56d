import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuyard_provider.gateway.certificate import write_certificate
from gpuyard_provider.runtime.docker.client import DockerClient, streamed

WORDS = b"sent before the cut"
pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")


@pytest.fixture
def engine_over_tls(tmp_path, monkeypatch):
    """Answers `endless` with headers, and its words once `speak` is set. It never ends that answer."""
    speak, spoken = threading.Event(), threading.Event()

    class Engine(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True  # What is written has then arrived.

        def do_GET(self):
            if not self.path.endswith("endless"):
                self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 21\r\n\r\n{"ApiVersion":"1.41"}')
                return
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
            speak.wait()
            self.wfile.write(WORDS)
            spoken.set()

        def handle(self):
            with suppress(OSError):
                super().handle()

    write_certificate(tmp_path / "cert.pem")
    (tmp_path / "key.pem").symlink_to("cert.pem")
    (tmp_path / "ca.pem").symlink_to("cert.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
        monkeypatch.delenv("DOCKER_TLS_VERIFY", raising=False)
        yield speak, spoken
        server.shutdown()


def test_a_proxy_for_the_internet_is_not_the_way_to_the_engine(engine_over_tls, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "other.example")
        assert DockerClient(None).info() == {"ApiVersion": "1.41"}


def test_a_stream_that_is_cut_gives_what_had_arrived_and_no_ciphertext(engine_over_tls):
    speak, spoken = engine_over_tls
    with DockerClient(None).cuttable() as (api, cut), streamed(api, "endless", {}) as stream:
        speak.set()
        assert spoken.wait(60)
        cut()
        assert stream.raw.read(len(WORDS)) == WORDS
