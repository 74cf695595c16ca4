"""The daemon as a whole: its status, its activity, its queues and its schedules."""

import asyncio
import time
from typing import Annotated, Any

from aiohttp import web
from msgspec import UNSET, Struct, UnsetType

from workerd.config.http import Right
from workerd.core.catalog import CALLBACK_QUEUE, offered_tasks
from workerd.core.errors import UsageError, unknown
from workerd.core.parsing import values
from workerd.core.status import BackgroundStatus, Death, PoolStatus, WorkerStatus
from workerd.store.queries.reader import QueueStatus
from workerd.store.queries.schedule_status import FIRST_PAGE, Choice, ScheduleStatus
from workerd.store.queries.status import complete_status
from workerd.web import answers
from workerd.web.answers import Problem, Refusal
from workerd.web.api.submit import Accepted
from workerd.web.backend import Backend
from workerd.web.endpoint import NoQuery, Parameter, endpoint, rights_of
from workerd.web.history import LONGEST_SPAN, Point


class Status(Struct):
    """As `workerd status --json`. Only the chief fields are listed."""

    pid: int
    version: str
    host: str
    state: str
    problems: dict[str, str]
    missing_code: dict[str, str]
    pools: dict[str, PoolStatus]
    workers: list[WorkerStatus]
    deaths: list[Death]
    background: list[BackgroundStatus]
    jobs: dict[str, int] | None
    queues: dict[str, QueueStatus]
    hosts: list[dict[str, Any]]


class Access(Struct):
    """What a token may do. The names, and the time in Unix seconds, need the right to read."""

    rights: list[Right]
    tasks: list[str] = []
    queues: list[str] = []
    now: float | UnsetType = UNSET


class Paused(Struct):
    paused: bool


class Span(Struct):
    span: Annotated[
        float,
        Parameter(
            lambda text: min(values.positive_duration(text), LONGEST_SPAN),
            {"type": "string", "pattern": "^[1-9][0-9]{0,3}(s|m|h)?$"},
            "How far back, up to an hour; 5m by default",
        ),
    ] = 300


class Page(Struct):
    after: Annotated[
        str, Parameter(str, {"type": "string"}, "The last name of the page before")
    ] = ""
    limit: Annotated[
        int,
        Parameter(
            lambda text: min(values.positive(text), 1000),
            {"type": "integer", "minimum": 1},
            "How many of those made at run time; 100 by default, 1,000 at most",
        ),
    ] = FIRST_PAGE.limit


@endpoint("GET /status", "read", {200: Status})
async def get_status(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Read the state of the pools, their workers and the queues."""
    status = await backend.link.ask("status")
    return answers.json(await asyncio.to_thread(complete_status, status, backend.catalog))


@endpoint("GET /activity", "read", {200: list[Point]})
async def get_activity(backend: Backend, request: web.Request, query: Span) -> web.Response:
    """Read this host's recent throughput and latency."""
    return answers.json(backend.history.points(query.span))


@endpoint("GET /access", None, {200: Access})
async def get_access(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Find out what this token may do."""
    access = Access(sorted(rights_of(request, backend.tokens)))
    if "read" in access.rights:
        access.tasks = sorted(offered_tasks(backend.catalog))
        access.queues = sorted(backend.catalog.queues.keys() - {CALLBACK_QUEUE})
        access.now = time.time()
    return answers.json(access)


async def _pause_queue(backend: Backend, request: web.Request, paused: bool) -> web.Response:
    try:
        await backend.link.ask("pause", queue=request.match_info["name"], paused=paused)
    except UsageError as error:  # neither the catalog nor the store has it
        raise Refusal(404, str(error)) from None
    return answers.json(Paused(paused))


@endpoint("POST /queues/{name}/pause", "operate", {200: Paused, 404: Problem})
async def pause_queue(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Start no more jobs of a queue."""
    return await _pause_queue(backend, request, True)


@endpoint("POST /queues/{name}/resume", "operate", {200: Paused, 404: Problem})
async def resume_queue(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Let a queue's jobs start again."""
    return await _pause_queue(backend, request, False)


@endpoint("GET /schedules", "read", {200: list[ScheduleStatus]})
async def list_schedules(backend: Backend, request: web.Request, query: Page) -> web.Response:
    """List the schedules, with their next ticks and last outcomes.

    The catalog's come first, and then by name a page of those that were made at run time.
    """
    chosen = Choice(after=query.after, limit=query.limit)
    return answers.json(await backend.scan(lambda reader: reader.schedules(chosen=chosen)))


@endpoint("GET /schedules/{name}", "read", {200: ScheduleStatus, 404: Problem})
async def get_schedule(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Read one schedule."""
    name = request.match_info["name"]
    found = await backend.read(lambda reader: reader.schedules(chosen=Choice(name)))
    if not found:
        raise Refusal(404, unknown("schedule", name, backend.catalog.schedules))
    return answers.json(found[0])


@endpoint("POST /schedules/{name}/run", "operate", {202: Accepted, 404: Problem, 409: Problem})
async def run_schedule(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Make a schedule's job now."""
    id = await backend.link.ask("run_schedule", name=request.match_info["name"])
    return answers.json(Accepted(id=id, ids=[id]), 202)


async def _pause_schedule(backend: Backend, request: web.Request, paused: bool) -> web.Response:
    await backend.link.ask("pause_schedule", name=request.match_info["name"], paused=paused)
    return answers.json(Paused(paused))


@endpoint("POST /schedules/{name}/pause", "operate", {200: Paused, 404: Problem})
async def pause_schedule(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Skip a schedule's ticks."""
    return await _pause_schedule(backend, request, True)


@endpoint("POST /schedules/{name}/resume", "operate", {200: Paused, 404: Problem})
async def resume_schedule(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Let a schedule tick again."""
    return await _pause_schedule(backend, request, False)
