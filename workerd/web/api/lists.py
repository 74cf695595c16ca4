"""Many jobs: pages, groups of failures, and retry or cancel by filter."""

import re
from functools import partial
from typing import Annotated

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from workerd.core.errors import quoted, unknown
from workerd.core.job import ENDED, State
from workerd.core.parsing import values
from workerd.core.parsing.since import read_since
from workerd.store.queries import search
from workerd.store.queries.search import FailureGroup, Listed, Search
from workerd.web import answers
from workerd.web.answers import Refusal
from workerd.web.backend import Backend
from workerd.web.endpoint import Parameter, endpoint

_LARGEST_PAGE = 500
_CHUNK = 1000
_LONGEST_TEXT = 500
_TEXT: dict[str, object] = {"type": "string", "pattern": r"\S", "maxLength": _LONGEST_TEXT}


def _text(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"it is over {_LONGEST_TEXT} characters")
    return text


def _state(text: str) -> State:
    if text.lower() not in set(State):
        raise ValueError(unknown("state", text, State))
    return State(text.lower())


def _limit(text: str) -> int:
    if (limit := values.positive(text)) > _LARGEST_PAGE:
        raise ValueError(f"a page holds {_LARGEST_PAGE} jobs at most")
    return limit


def _cursor(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise ValueError(f"{quoted(text)} is not the `next` of a page")
    return int(text)


Cursor = Annotated[
    int,
    Parameter(_cursor, {"type": "string", "pattern": "^[0-9]{1,18}$"}, "The last page's `next`"),
]


class Filters(Struct):
    task: Annotated[str | None, Parameter(_text, _TEXT, "Jobs of this task")] = None
    queue: Annotated[str | None, Parameter(_text, _TEXT, "Jobs of this queue")] = None
    tenant: Annotated[str | None, Parameter(_text, _TEXT, "Jobs of this tenant")] = None
    parent: Annotated[str | None, Parameter(_text, _TEXT, "The children of this job")] = None
    since: Annotated[
        float | None,
        Parameter(
            read_since,
            {"type": "string", "examples": ["2h", "2026-01-31T08:00:00Z"]},
            "Jobs created since a time, or within a duration",
        ),
    ] = None
    text: Annotated[
        str | None, Parameter(_text, _TEXT, "Text in the id, the error, or small arguments")
    ] = None
    failure: Annotated[str | None, Parameter(_text, _TEXT, "The `key` of a failure group")] = None

    def search(self) -> Search:
        return Search(**{name: getattr(self, name, None) for name in Search.__struct_fields__})


class Selection(Filters):
    state: Annotated[
        State | None, Parameter(_state, {"enum": list(State)}, "Jobs in this state")
    ] = None


class PageQuery(Selection):
    limit: Annotated[
        int,
        Parameter(
            _limit, {"type": "integer", "minimum": 1, "maximum": _LARGEST_PAGE}, "50 by default"
        ),
    ] = 50
    cursor: Cursor = 0


class FailuresQuery(Filters):
    cursor: Cursor = 0


class Page(Struct):
    """It may be short or empty and still have a `next`."""

    jobs: list[Listed]
    next: str | None


class Failures(Struct):
    """A group may go on in the next page, under the same `key`."""

    groups: list[FailureGroup]
    next: str | None


class Done(Struct):
    """How many jobs were changed."""

    done: int


@endpoint("GET /jobs", "read", {200: Page})
async def list_jobs(backend: Backend, request: web.Request, query: PageQuery) -> web.Response:
    """List jobs, newest first."""
    jobs, cursor = await backend.scan(
        lambda reader: search.page(reader, query.search(), query.limit, query.cursor)
    )
    return answers.json(Page(jobs, str(cursor) if cursor else None))


@endpoint("GET /failures", "read", {200: Failures})
async def list_failures(
    backend: Backend, request: web.Request, query: FailuresQuery
) -> web.Response:
    """Count failed jobs by task and error."""
    groups, cursor = await backend.scan(
        lambda reader: search.failures(reader, query.search(), query.cursor)
    )
    return answers.json(Failures(groups, str(cursor) if cursor else None))


@endpoint("POST /retry", "operate", {200: Done})
async def retry_jobs(backend: Backend, request: web.Request, query: Selection) -> web.Response:
    """Retry every job that matches.

    It needs a filter. With no `state`, that means failed jobs.
    """
    return await _act_on_all(backend, "retry", query, [State.FAILED])


@endpoint("POST /cancel", "operate", {200: Done})
async def cancel_jobs(backend: Backend, request: web.Request, query: Selection) -> web.Response:
    """Cancel every job that matches.

    It needs a filter. With no `state`, that means all that have not ended.
    """
    return await _act_on_all(backend, "cancel", query, sorted(set(State) - ENDED))


async def _act_on_all(
    backend: Backend, op: str, query: Selection, states: list[State]
) -> web.Response:
    if query == Selection():
        raise Refusal(400, f"give a filter in the query, such as ?state={states[0]}")
    seqs: set[int] = set()
    for state in [query.state] if query.state else states:
        find = partial(search.matches, search=replace(query.search(), state=state), limit=50_000)
        cursor = None
        while cursor != 0:
            more, cursor = await backend.scan(partial(find, cursor=cursor or 0))
            seqs.update(more)
    # Oldest first, so that retried jobs keep their order and find their dependencies readmitted.
    ordered = sorted(seqs)
    done = 0
    for start in range(0, len(ordered), _CHUNK):
        ids = await backend.scan(partial(search.ids_of, seqs=ordered[start : start + _CHUNK]))
        done += len((await backend.link.ask(op, ids=ids, state=query.state))["done"])
    return answers.json(Done(done))
