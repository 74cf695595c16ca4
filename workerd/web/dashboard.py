"""The dashboard's files. They hold no data, so they need no token."""

import hashlib
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web

from workerd.web.answers import Refusal

Route = Callable[[web.Request], Awaitable[web.Response]]

_FOLDER = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def routes() -> dict[str, Route]:
    """By path. The files are read now, so an upgrade on disk cannot mix two versions."""
    found = {
        f"/static/{file.relative_to(_FOLDER)}": _route(file)
        for file in _FOLDER.rglob("*")
        if file.suffix in _TYPES
    }
    found["/"] = found.pop("/static/index.html")
    return found


def _route(file: Path) -> Route:
    body = file.read_bytes()
    tag = f'"{hashlib.sha256(body).hexdigest()[:20]}"'
    headers = {**_HEADERS, "ETag": tag, "Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8"}

    async def serve(request: web.Request) -> web.Response:
        if request.method not in ("GET", "HEAD"):
            return Refusal(405, "this path takes GET", {"Allow": "GET, HEAD"}).response()
        if request.headers.get("If-None-Match", "").endswith(tag):
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, headers=headers)

    return serve
