"""Many jobs: pages, and groups of failures."""

import re
from typing import Annotated

from aiohttp import web
from msgspec import Raw, Struct
from msgspec.json import encode

from workerd.core.errors import quoted, unknown
from workerd.core.job import State
from workerd.core.parsing import values
from workerd.core.parsing.since import read_since
from workerd.store.queries import search
from workerd.store.queries.reader import Reader
from workerd.store.queries.search import FailureGroup, Listed, Search
from workerd.web import answers
from workerd.web.api.queries import TEXT, short_text
from workerd.web.backend import Backend
from workerd.web.endpoint import Parameter, endpoint

_LARGEST_PAGE = 500
CURSOR: dict[str, object] = {"type": "string", "pattern": "^[0-9]{1,18}$"}


def _state(text: str) -> State:
    if text.lower() not in set(State):
        raise ValueError(unknown("state", text, State))
    return State(text.lower())


def _limit(text: str) -> int:
    if (limit := values.positive(text)) > _LARGEST_PAGE:
        raise ValueError(f"a page holds {_LARGEST_PAGE} jobs at most")
    return limit


def read_cursor(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise ValueError(f"{quoted(text)} is not the `next` of a page")
    return int(text)


Cursor = Annotated[int, Parameter(read_cursor, CURSOR, "The last page's `next`")]


class Filters(Struct):
    task: Annotated[str | None, Parameter(short_text, TEXT, "Jobs of this task")] = None
    queue: Annotated[str | None, Parameter(short_text, TEXT, "Jobs of this queue")] = None
    tenant: Annotated[str | None, Parameter(short_text, TEXT, "Jobs of this tenant")] = None
    parent: Annotated[str | None, Parameter(short_text, TEXT, "The children of this job")] = None
    since: Annotated[
        float | None,
        Parameter(
            read_since,
            {"type": "string", "examples": ["2h", "2026-01-31T08:00:00Z"]},
            "Jobs created since a time, or within a duration",
        ),
    ] = None
    text: Annotated[
        str | None, Parameter(short_text, TEXT, "Text in the id, task, arguments or error message")
    ] = None
    failure: Annotated[str | None, Parameter(short_text, TEXT, "A failure group's `key`")] = None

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
    args_as_text: Annotated[
        bool, Parameter(values.boolean, {"type": "boolean"}, "Give `args` as their JSON text")
    ] = False


class FailuresQuery(Filters):
    cursor: Cursor = 0


class Page(Struct):
    """It may be short or empty and still have a `next`.

    `partly_searched` counts jobs passed over whose arguments were too large to search to the end.
    """

    jobs: list[Listed]
    next: str | None
    as_of: str
    partly_searched: int


class Failures(Struct):
    """A group may go on in the next page, under the same `key`."""

    groups: list[FailureGroup]
    next: str | None
    as_of: str


@endpoint("GET /jobs", "read", {200: Page})
async def list_jobs(backend: Backend, request: web.Request, query: PageQuery) -> web.Response:
    """List jobs, newest first."""

    def read(reader: Reader) -> Page:
        scan = search.Scan(reader, query.search(), query.cursor)
        jobs = scan.page(query.limit)
        if query.args_as_text:
            for job in jobs:
                job.args = Raw(encode(bytes(job.args).decode()))
        return Page(jobs, _next(scan), str(scan.as_of), scan.partly_searched)

    return answers.json(await backend.scan(read))


@endpoint("GET /failures", "read", {200: Failures})
async def list_failures(
    backend: Backend, request: web.Request, query: FailuresQuery
) -> web.Response:
    """Count failed jobs by task and error."""

    def read(reader: Reader) -> Failures:
        scan = search.failures(reader, query.search(), query.cursor)
        groups = scan.groups()
        return Failures(groups, _next(scan), str(scan.as_of))

    return answers.json(await backend.scan(read))


def _next(scan: search.Scan) -> str | None:
    return str(scan.cursor) if scan.cursor else None
