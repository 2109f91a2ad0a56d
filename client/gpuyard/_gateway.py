"""The client's side of a provider's gateway."""

import hashlib
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from eth_account.signers.local import LocalAccount

from gpuyard._session import Session
from gpuyard_protocol.errors import GatewayError, InputError
from gpuyard_protocol.model.types import MarketId, Profile
from gpuyard_protocol.settings.config import parse_url
from gpuyard_protocol.wire.gateway import LOG_COMPLETE_HEADER, LOG_PATH, RESULT_PATH
from gpuyard_protocol.wire.signing import GatewayRequest

_SIGNATURE_SECONDS = 300
_LARGEST_LOG_PAGE = 4 * 1024 * 1024
_TRIES_WHEN_LIMITED = 10
_REFUSALS = {
    401: "refused the signature as expired. Check this machine's clock.",
    403: "serves a job only to the account that submitted it. Use that key.",
}


class GatewayDownError(GatewayError):
    """Trying again may help."""


class NothingThereError(GatewayError):
    """The provider has not started the task yet, or no longer keeps its files."""


class Gateway:
    def __init__(self, profile: Profile, market: MarketId, account: LocalAccount) -> None:
        self._url = profile.gateway_url.rstrip("/")
        self._market = market
        self._account = account
        trust = _trust_only(profile)
        # No proxy, as the certificate was fetched without one, and no compression, which can be a bomb.
        self._http = httpx.Client(
            verify=trust, timeout=30, trust_env=False, headers={"Accept-Encoding": "identity"}
        )

    def read_log(self, task: int, offset: int, wait: float) -> tuple[bytes, bool]:
        """The log's next bytes, and whether they are its last."""
        page = bytearray()
        with self._get(LOG_PATH, task, params={"offset": offset, "wait": wait}) as response:
            for chunk in response.iter_raw():
                page += chunk
                if len(page) > _LARGEST_LOG_PAGE:
                    return bytes(page), False
            return bytes(page), response.headers.get(LOG_COMPLETE_HEADER) == "true"

    def download_result(self, task: int, target: Path) -> None:
        """Goes on from the end of `target`, if an earlier try left a part."""
        have = target.stat().st_size if target.exists() else 0
        with self._get(RESULT_PATH, task, headers={"Range": f"bytes={have}-"} if have else {}) as response:
            if response.status_code != 416:
                with target.open("ab" if response.status_code == 206 else "wb") as file:
                    file.writelines(response.iter_raw())

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def _get(
        self,
        route: str,
        task: int,
        params: dict[str, float] | None = None,
        headers: dict[str, str] | None = None,
    ) -> Iterator[httpx.Response]:
        path = route.format(task=task)
        request = GatewayRequest(self._market, task, path)
        signed = {
            "Authorization": request.authorization(self._account, int(time.time()) + _SIGNATURE_SECONDS)
        }
        try:
            for tries_left in reversed(range(_TRIES_WHEN_LIMITED)):
                with self._http.stream(
                    "GET", self._url + path, params=params, headers=signed | (headers or {})
                ) as answer:
                    if answer.status_code != 429 or not tries_left:
                        self._check(answer.status_code, task)
                        yield answer
                        return
                time.sleep(1)
        except httpx.HTTPError:
            raise _down(self._url) from None

    def _check(self, status: int, task: int) -> None:
        if status == 404:
            raise NothingThereError(f"The provider at {self._url} does not have the files of task {task}.")
        if status == 429 or status >= 500:
            raise _down(self._url)
        if status not in (200, 206, 416):
            raise GatewayError(
                f"The provider at {self._url} {_REFUSALS.get(status, f'answered HTTP {status}.')}"
            )


def _down(url: str) -> GatewayDownError:
    return GatewayDownError(f"The provider's gateway at {url} does not answer. Try again later.")


def _trust_only(profile: Profile) -> ssl.SSLContext:
    """Trusts the one certificate whose hash the provider put on chain, under any host name."""
    try:
        url = urlsplit(parse_url(profile.gateway_url))
        if url.scheme != "https":
            raise InputError
        pem = ssl.get_server_certificate((url.hostname or "", url.port or 443), timeout=10)
    except (InputError, UnicodeError):
        raise GatewayError("The provider has published a gateway URL that is not an https URL.") from None
    except OSError:
        raise _down(profile.gateway_url) from None
    if hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest() != profile.certificate_hash:
        raise GatewayError(
            f"The certificate at {profile.gateway_url} is not the one that its provider published."
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(cadata=pem)
    return context


def open_gateway(session: Session, provider: str) -> Gateway:
    profile = session.reader.profile(provider)
    if profile is None:
        raise GatewayError(f"The provider {provider} has no gateway, so it serves no log and no result.")
    return Gateway(profile, session.reader.market, session.account)
