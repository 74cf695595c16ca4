"""Route requests to the endpoints, and turn whatever goes wrong into a problem."""

import logging

from aiohttp import web

from workerd.core.errors import (
    InvalidVerb,
    NotOwned,
    NotRunning,
    StoreError,
    UnknownJob,
    UnknownSchedule,
    UsageError,
    quoted,
)
from workerd.web import api, dashboard  # noqa: F401  # `api` fills ENDPOINTS
from workerd.web.answers import Refusal
from workerd.web.backend import Backend
from workerd.web.endpoint import ENDPOINTS, Endpoint, lack_of_right, parse_query, rights_of

_STATUSES = {NotOwned: 403, UnknownJob: 404, UnknownSchedule: 404, InvalidVerb: 422}


def make_app(backend: Backend) -> web.Application:
    app = web.Application()
    by_path: dict[str, dict[str, Endpoint]] = {}
    for each in ENDPOINTS:
        by_path.setdefault(each.path, {})[each.method] = each
    routes = {path: _route(backend, methods) for path, methods in by_path.items()}
    files = dashboard.routes()
    # A proxy may pass the prefix on or strip it.
    for prefix in dict.fromkeys([backend.http.prefix, ""]):
        for path, route in routes.items():
            app.router.add_route("*", prefix + path, route, expect_handler=_hold_body)
        for path, route in files.items():
            app.router.add_route("*", prefix + path, route)
    if backend.http.prefix:
        app.router.add_get(backend.http.prefix, _add_slash)
    app.router.add_route("*", r"/{path:[\s\S]*}", _not_found, expect_handler=_hold_body)
    return app


def _route(backend: Backend, methods: dict[str, Endpoint]) -> dashboard.Route:
    async def serve(request: web.Request) -> web.Response:
        try:
            endpoint = methods.get(request.method)
            if endpoint is None:
                allowed = ", ".join(sorted(methods))
                raise Refusal(405, f"this path takes {allowed}", {"Allow": allowed})
            rights = rights_of(request, backend.tokens)
            if endpoint.right and endpoint.right not in rights:
                raise lack_of_right(rights)
            return await endpoint.handler(backend, request, parse_query(endpoint.query, request))
        except Exception as error:
            return _refusal_for(error).response()

    return serve


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, StoreError | NotRunning):
        return Refusal(503, str(error), {"Retry-After": "1"})
    if isinstance(error, UsageError):
        return Refusal(_STATUSES.get(type(error), 409), str(error))
    logging.error("a request failed", exc_info=error)
    return Refusal(500, "workerd met a fault; its log has the details")


async def _hold_body(request: web.Request) -> None:
    """`100 Continue` is sent only once a body is wanted, so a refused one is never uploaded."""


async def _add_slash(request: web.Request) -> web.Response:
    """The dashboard's links are relative."""
    return web.Response(status=308, headers={"Location": f"{request.path}/"})


async def _not_found(request: web.Request) -> web.Response:
    return Refusal(404, f"nothing is at {quoted(request.path)}; /openapi.json lists all").response()
