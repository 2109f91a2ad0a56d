"""Whether providers' gateways answer from here, asked before one of them is paid."""

import hashlib
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from gpuyard_protocol.model.types import Profile

_TIMEOUT = 5
_SILENT_FOR = 30  # So that a sweep does not wait for the same gateway at each batch.


class GatewayProber:
    def __init__(self) -> None:
        self._timed_out_at: dict[Profile, float] = {}

    def unreachable(self, profiles: Mapping[str, Profile]) -> set[str]:
        """Asks all at once. A late thread is left behind, as a name server's answer has no time-out."""
        began, answers = time.monotonic(), dict[str, bool]()

        def probe(provider: str) -> None:
            answers[provider] = _answers(profiles[provider])

        threads = {
            provider: threading.Thread(
                target=probe,
                args=[provider],
                daemon=True,
            )
            for provider, profile in profiles.items()
            if began - self._timed_out_at.get(profile, float("-inf")) > _SILENT_FOR
        }
        for thread in threads.values():
            thread.start()
        for provider, thread in threads.items():
            thread.join(max(began + _TIMEOUT - time.monotonic(), 0))
            if thread.is_alive():
                self._timed_out_at[profiles[provider]] = began
        return {provider for provider in profiles if not answers.get(provider)}


def _answers(profile: Profile) -> bool:
    """Any answer will do. The request also shows a daemon behind NAT that clients can reach it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # The hash on chain is the check.
    try:
        url = urlsplit(profile.gateway_url)
        if url.scheme != "https" or not url.hostname:
            return False
        with closing(HTTPSConnection(url.hostname, url.port, timeout=2 * _TIMEOUT, context=context)) as http:
            http.connect()
            if hashlib.sha256(http.sock.getpeercert(True) or b"").hexdigest() != profile.certificate_hash:
                return False
            http.request("HEAD", "/")
            return bool(http.getresponse())
    except (OSError, ValueError, HTTPException):
        return False
