"""The dashboard's three files."""

from collections.abc import Awaitable, Callable
from importlib import resources

from fastapi import FastAPI, Response

_FILES = {"/": "index.html", "/dashboard.js": "dashboard.js", "/dashboard.css": "dashboard.css"}
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
}


def add_to(app: FastAPI) -> None:
    for path, name in _FILES.items():
        app.get(path, include_in_schema=False)(_serving(name))


def _serving(name: str) -> Callable[[], Awaitable[Response]]:
    content = resources.files("gpuyard_stats").joinpath("dashboard", name).read_bytes()

    async def serve() -> Response:
        return Response(content, media_type=_TYPES[name.rpartition(".")[2]], headers=_HEADERS)

    return serve
