"""Whether clients can reach the gateway, as far as the daemon can know.

Behind NAT, a machine may be unable to reach its own address while clients can. So a failed probe of our own
is outweighed by a request that has come in by that address.
"""

import hashlib
import logging
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from gpuyard_protocol.errors import Error
from gpuyard_provider.gateway.certificate import certificate_hash

log = logging.getLogger(__name__)

PROBE_TIMEOUT = 5
_DOUBT_SECONDS = 3600


def probe_gateway(url: str) -> str | None:
    """The hash of the certificate that answers there, if any does."""
    try:
        host, port = _address(url)
        pem = ssl.get_server_certificate((host or "", port), timeout=PROBE_TIMEOUT)
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()
    except (OSError, ValueError):
        return None


class Reachability:
    def __init__(self, url: str, certificate: Path, state: Path, changed: Callable[[], None]) -> None:
        self._url = url
        self._certificate = certificate
        self._changed = changed
        self._problem: str | None = None  # Why our own probe fails.
        self._heard_at = self._doubted_until = 0.0
        self._lock = threading.Lock()
        # It names an address that clients have reached and our probe has not, so that a restart knows.
        self._record = state / "reached-from-outside"
        self._is_proven = self._record.exists() and self._record.read_bytes() == url.encode()

    @property
    def is_unreachable(self) -> bool:
        return self._problem is not None and (not self._is_proven or time.time() < self._doubted_until)

    def check(self) -> str:
        began = time.time()
        problem = self._probe() and self._probe()  # Twice, as this pauses clusters.
        with self._lock:
            self._problem = problem
            if problem is None or self._heard_at >= began:
                self._set_proven(problem is not None)
        if self.is_unreachable:
            raise Error(
                f"{problem}, so only jobs with a bucket are taken. Open or forward its port, or mend "
                f"gateway.url. If it works from outside, run `curl -k {self._url}` there once."
            )
        return f"{self._url} answers" if problem is None else f"clients have reached {self._url}"

    def doubt(self, since: float) -> None:
        """Call this when a client should have sent something since then."""
        if self._heard_at < since:
            self._doubted_until = time.time() + _DOUBT_SECONDS

    def watching(self, app: ASGIApp) -> ASGIApp:
        published = _address(self._url)

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            with suppress(ValueError):
                if _address(f"//{dict(scope['headers']).get(b'host', b'').decode()}") == published:
                    self._hear()
            await app(scope, receive, send)

        return watched

    def _hear(self) -> None:
        with self._lock:
            was_unreachable = self.is_unreachable
            self._heard_at, self._doubted_until = time.time(), 0
            self._set_proven(self._problem is not None or self._is_proven)
        if was_unreachable:
            self._changed()

    def _probe(self) -> str | None:
        if (served := probe_gateway(self._url)) is None:
            return f"The gateway at {self._url} does not answer from here"
        return (
            None
            if served == certificate_hash(self._certificate)
            else f"Another server answers at {self._url}"
        )

    def _set_proven(self, proven: bool) -> None:
        if proven != self._is_proven:
            self._is_proven = proven
            try:
                self._record.write_text(self._url if proven else "")
            except OSError as error:
                log.warning("Cannot write %s: %s.", self._record, error.strerror)


def _address(url: str) -> tuple[str | None, int]:
    place = urlsplit(url)
    return place.hostname, place.port or 443
