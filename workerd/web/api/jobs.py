"""One job: its record, what it printed, and mending it."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from aiohttp import web
from msgspec import Struct
from msgspec.structs import asdict

from workerd.core import verbs
from workerd.core.errors import WorkerdError, quoted
from workerd.core.job import ENDED, State
from workerd.core.parsing import values
from workerd.core.record import Attempt, Record
from workerd.store.queries.related import Related, related_to
from workerd.web import answers
from workerd.web.answers import Problem, Refusal
from workerd.web.api.queries import Wait
from workerd.web.api.verbs import do_verb
from workerd.web.backend import Backend
from workerd.web.endpoint import (
    NoQuery,
    Parameter,
    endpoint,
    job_id_of,
    lack_of_right,
    rights_of,
    sender_of,
)

_MOST_SHOWN = 200_000  # bytes
_MOST_STEPS = 100


class Details(Record, kw_only=True):
    """A job's record, with each attempt, why it waits, its steps, children and callbacks."""

    history: list[Attempt]
    waiting_for: str | None
    children: dict[str, int] | None
    callbacks: list[dict[str, Any]]
    refusals: list[dict[str, Any]]
    steps: list[dict[str, Any]]
    earlier_steps: int
    signals: list[dict[str, Any]]


class View(Details, kw_only=True):
    """`args` and `result` are JSON text, as it was stored, or its start if `cut` names them.

    The `value` of each step is JSON text too.
    """

    cut: list[str]
    related: list[Related]
    more_related: bool


class LogQuery(Struct):
    attempt: Annotated[
        int | None,
        Parameter(values.positive, {"type": "integer", "minimum": 1}, "Only this attempt"),
    ] = None


def _no_such_job(id: str) -> Refusal:
    return Refusal(404, f"there is no job {quoted(id)}; it may be past its retention")


async def _missing_code(backend: Backend, task: str) -> str:
    with suppress(WorkerdError, TimeoutError):  # the store has the rest, whatever the master does
        return str(await asyncio.wait_for(backend.link.ask("missing_code", task=task), 2))
    return ""


async def _details(backend: Backend, id: str, missing_code: str = "") -> dict[str, Any]:
    details = await backend.read(lambda reader: reader.details(id, missing_code))
    if details is None:
        raise _no_such_job(id)
    return details


@endpoint("GET /jobs/{id}", None, {200: Details, 404: Problem})
async def get_job(backend: Backend, request: web.Request, query: Wait) -> web.Response:
    """Read a job.

    With `wait`, the answer comes when the job has ended or the time is up; `state` tells which.
    A token that may not read gets only the records of its own verbs.
    In any path, the ids `.` and `..` may be written `~.` and `~..`, which browsers leave alone.
    """
    id = job_id_of(request)
    rights = rights_of(request, backend.tokens)
    if "read" not in rights:
        sender = sender_of(request, backend.tokens)
        if not await backend.read(lambda reader: reader.is_verb_of(id, sender)):
            raise lack_of_right(rights)
    return answers.json(await _explained(backend, id, query.wait))


@endpoint("GET /jobs/{id}/view", "read", {200: View, 404: Problem})
async def view_job(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Read a job for display: of a bounded size, and with the jobs that it is tied to."""
    id = job_id_of(request)
    details = await _explained(backend, id, 0)
    related, more = await backend.read(lambda reader: related_to(reader.db, id))
    cut = []
    for name in ("args", "result"):
        stored = memoryview(details[name])
        details[name] = str(stored[:_MOST_SHOWN], errors="ignore")
        if len(stored) > _MOST_SHOWN:
            cut.append(name)
    steps = details["steps"][-_MOST_STEPS:]
    details["earlier_steps"] += len(details["steps"]) - len(steps)
    details["steps"] = [asdict(step) | {"value": str(step.value, "utf-8")} for step in steps]
    return answers.json(details | {"cut": cut, "related": related, "more_related": more})


async def _explained(backend: Backend, id: str, wait: float) -> dict[str, Any]:
    details = await _details(backend, id)
    if wait and details["state"] not in ENDED:
        await backend.link.wait_for_end(id, wait)
        details = await _details(backend, id)
    if details["state"] != State.QUEUED:
        return details
    cause = await _missing_code(backend, details["task"])
    return await _details(backend, id, cause) if cause else details


@endpoint("GET /jobs/{id}/log", "read", {200: str, 404: Problem})
async def get_log(backend: Backend, request: web.Request, query: LogQuery) -> web.Response:
    """Read what a job has printed so far."""
    id = job_id_of(request)
    found = await backend.read(lambda reader: reader.output(id))
    if found is None:
        raise _no_such_job(id)
    printed = {number: kept.decode(errors="replace") for number, kept in found[1].items()}
    if query.attempt:
        return answers.text(printed.get(query.attempt, ""))
    if list(printed) == [1]:
        return answers.text(printed[1])
    parts = (f"--- attempt {n}\n" + text.removesuffix("\n") + "\n" for n, text in printed.items())
    return answers.text("".join(parts))


@endpoint("POST /jobs/{id}/retry", "submit", {200: Details, 204: None, 404: Problem, 409: Problem})
async def retry_job(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Run a failed, cancelled or expired job again, or end the wait for its retry."""
    return await _act(backend, request, "retry")


@endpoint("POST /jobs/{id}/cancel", "submit", {200: Details, 204: None, 404: Problem, 409: Problem})
async def cancel_job(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Cancel a job.

    One that is running stays `running` until its worker has let go of it. Of a job that has ended,
    this ends the processes that it left running.
    """
    return await _act(backend, request, "cancel")


async def _act(backend: Backend, request: web.Request, op: str) -> web.Response:
    id = job_id_of(request)
    if sender_of(request, backend.tokens):
        done = await do_verb(backend, request, verbs.PREFIX + op, {"job": id})
        may_read = "read" in rights_of(request, backend.tokens)
        return answers.json(await _details(backend, id)) if may_read else done
    skipped = (await backend.link.ask(op, ids=[id]))["skipped"]
    details = await _details(backend, id)
    if skipped:
        raise Refusal(409, f"job {quoted(id)}: {skipped[id]}")
    return answers.json(details)
