"""Verbs that have a path of their own. `POST /jobs` takes them too, among jobs."""

from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from workerd.core import verbs
from workerd.core.request import UNDECODABLE
from workerd.web.answers import Problem, Refusal
from workerd.web.api.submit import read_body
from workerd.web.backend import Backend
from workerd.web.endpoint import NoQuery, Parameter, endpoint, job_id_of, sender_of


class SignalQuery(Struct):
    id: Annotated[
        str | None,
        Parameter(str, {"type": "string"}, "The signal's id; sending that again changes nothing"),
    ] = None


async def do_verb(backend: Backend, request: web.Request, task: str, args: object) -> web.Response:
    await backend.link.ask(
        "verb",
        task=task,
        arguments=msgspec.json.encode(args).decode(),
        source="http",
        sender=sender_of(request, backend.tokens),
    )
    return web.Response(status=204)


def _decoded(body: bytes, shape: Any, what: str) -> Any:
    try:
        body.decode()
        return msgspec.json.decode(body, type=shape)
    except UNDECODABLE as error:
        raise Refusal(400, f"the body must be {what}: {error}") from None


@endpoint("POST /jobs/{id}/signals/{name}", "submit", {204: None, 404: Problem, 409: Problem})
async def signal_job(backend: Backend, request: web.Request, query: SignalQuery) -> web.Response:
    """Send a job a signal.

    The body is its value, as JSON; none is null.
    """
    body = await read_body(backend, request)
    value = _decoded(body, Raw, "the signal's value, as JSON") if body.strip() else None
    name = request.match_info["name"]
    args = {"job": job_id_of(request), "name": name, "value": value, "id": query.id}
    return await do_verb(backend, request, verbs.SIGNAL, args)


@endpoint("PUT /schedules/{name}", "submit", {204: None, 422: Problem})
async def put_schedule(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Make or change a schedule.

    The body is an object with the keys of a schedule in the catalog.
    """
    keys = _decoded(await read_body(backend, request), dict[str, Raw], "a JSON object")
    args = keys | {"name": request.match_info["name"]}
    return await do_verb(backend, request, verbs.PUT_SCHEDULE, args)


@endpoint("DELETE /schedules/{name}", "submit", {204: None, 404: Problem, 422: Problem})
async def delete_schedule(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Remove a schedule that was made at run time. The jobs that it has made go on."""
    args = {"name": request.match_info["name"]}
    return await do_verb(backend, request, verbs.DELETE_SCHEDULE, args)
