"""The proxy that the environment names, for HTTP and for WebSockets."""

import ssl
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx
from socksio import SOCKSError

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.config import parse_url

_NOT_VALID = (
    "ALL_PROXY, HTTPS_PROXY, HTTP_PROXY or NO_PROXY is not valid. "
    "Write a proxy like http://host:3128 or socks5://host:1080."
)


class _Client(httpx.Client):
    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        try:
            return super().send(request, **options)
        except SOCKSError:  # httpx lets this one through.
            raise httpx.ProxyError("The proxy does not speak SOCKS 5.", request=request) from None


def http_client(**options: Any) -> httpx.Client:
    """One that follows ALL_PROXY, HTTPS_PROXY, HTTP_PROXY and NO_PROXY."""
    try:
        return _Client(**options)
    except (ValueError, httpx.InvalidURL):  # Its text would show the proxy's user.
        raise InputError(_NOT_VALID) from None


def http_client_for(url: str, **options: Any) -> httpx.Client:
    """For that URL's server alone. Loading the CAs takes 30 ms, so one for plain HTTP trusts nobody."""
    is_plain = urlsplit(url).scheme == "http"
    return http_client(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else True, **options)


def proxy_for(url: str) -> str | None:
    """A WebSocket takes the proxy that HTTP to the same host would."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get("https" if parts.scheme in ("https", "wss") else "http") or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    try:
        return parse_url(
            proxy if "://" in proxy else f"http://{proxy}", ("http", "https", "socks5", "socks5h")
        )
    except InputError:
        raise InputError(_NOT_VALID) from None
