"""Retry or cancel many jobs: all that match now, or just those that a preview has counted."""

from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from workerd.core.job import ENDED, UNSUCCESSFUL, State
from workerd.store.queries import related
from workerd.store.queries.reader import Reader
from workerd.store.queries.search import Scan, Search
from workerd.web import answers
from workerd.web.answers import Problem, Refusal
from workerd.web.api.lists import CURSOR, Selection, read_cursor
from workerd.web.api.submit import read_body
from workerd.web.backend import Backend
from workerd.web.endpoint import NoQuery, Parameter, endpoint

_CHUNK = 1000
_MOST_AT_ONCE = 50_000
_UNENDED = frozenset(State) - ENDED


class PreviewQuery(Selection):
    as_of: Annotated[
        int, Parameter(read_cursor, CURSOR, "A page's `as_of`, to leave out jobs made since")
    ] = 0


class Chosen(Struct):
    """Jobs by their numbers. If there is a `state`, those that have left it are passed over."""

    jobs: list[Annotated[int, Meta(ge=0, lt=1 << 53)]]
    state: State | None = None


class Preview(Chosen, kw_only=True):
    """`children` go the same way. `dependents` wait for the jobs, and would never run."""

    children: int
    dependents: int
    partly_searched: int


class Done(Struct):
    """How many jobs were changed."""

    done: int


_CONFIRMED = {200: Done, 408: Problem, 413: Problem, 415: Problem}


@endpoint("POST /retry", "operate", {200: Done})
async def retry_jobs(backend: Backend, request: web.Request, query: Selection) -> web.Response:
    """Retry every job that matches.

    It needs a filter. With no `state`, that means failed jobs.
    """
    search = _to_retry(query)
    seqs, _ = await _find(backend, search, 0)
    return await _act(backend, "retry", Chosen(list(seqs), search.state))


@endpoint("POST /cancel", "operate", {200: Done})
async def cancel_jobs(backend: Backend, request: web.Request, query: Selection) -> web.Response:
    """Cancel every job that matches.

    It needs a filter. With no `state`, that means all that have not ended.
    """
    seqs, _ = await _find(backend, _filtered(query, State.QUEUED), 0)
    return await _act(backend, "cancel", Chosen(list(seqs), query.state))


@endpoint("GET /retry/preview", "read", {200: Preview})
async def preview_retry(
    backend: Backend, request: web.Request, query: PreviewQuery
) -> web.Response:
    """Find the jobs that a retry by this filter would act on."""
    search = _to_retry(query)
    seqs, partly = await _find(backend, search, query.as_of, UNSUCCESSFUL | {State.SCHEDULED})
    children = await backend.scan(lambda reader: related.descendants(reader.db, seqs, UNSUCCESSFUL))
    return _preview(seqs, search, children, set(), partly)


@endpoint("GET /cancel/preview", "read", {200: Preview})
async def preview_cancel(
    backend: Backend, request: web.Request, query: PreviewQuery
) -> web.Response:
    """Find the jobs that a cancel by this filter would act on."""
    search = _filtered(query, State.QUEUED)
    seqs, partly = await _find(backend, search, query.as_of, _UNENDED)
    children = await backend.scan(lambda reader: related.descendants(reader.db, seqs, _UNENDED))
    waiting = await backend.scan(lambda reader: related.dependents(reader.db, seqs | children))
    return _preview(seqs, search, children, waiting, partly)


@endpoint("POST /retry/confirm", "operate", _CONFIRMED)
async def confirm_retry(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Retry the jobs of a preview, and no others."""
    return await _act(backend, "retry", await _chosen(backend, request))


@endpoint("POST /cancel/confirm", "operate", _CONFIRMED)
async def confirm_cancel(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Cancel the jobs of a preview, and no others."""
    return await _act(backend, "cancel", await _chosen(backend, request))


def _filtered(query: Selection, example: State) -> Search:
    if query.search() == Search():
        raise Refusal(400, f"give a filter in the query, such as ?state={example}")
    return query.search()


def _to_retry(query: Selection) -> Search:
    return replace(_filtered(query, State.FAILED), state=query.state or State.FAILED)


async def _find(
    backend: Backend, search: Search, as_of: int, possible: frozenset[State] = frozenset(State)
) -> tuple[set[int], int]:
    """The seqs of all matches, and how many jobs were searched only in part."""

    def scan_from(state: State, cursor: int, reader: Reader) -> tuple[Scan, list[int]]:
        scan = Scan(reader, replace(search, state=state), cursor)
        return scan, scan.seqs(_MOST_AT_ONCE)

    seqs: set[int] = set()
    partly_searched = 0
    # In the order that jobs go through them, so that none is missed for moving on meanwhile.
    for state in [search.state] if search.state else sorted(_UNENDED, key=list(State).index):
        if state not in possible:
            continue
        cursor = as_of
        while True:
            scan, more = await backend.scan(partial(scan_from, state, cursor))
            seqs.update(more)
            partly_searched += scan.partly_searched
            as_of = as_of or scan.as_of
            cursor = scan.cursor
            if not cursor:
                break
    return seqs, partly_searched


def _preview(
    seqs: set[int], search: Search, children: set[int], dependents: set[int], partly_searched: int
) -> web.Response:
    return answers.json(
        Preview(
            sorted(seqs),
            search.state,
            children=len(children),
            dependents=len(dependents),
            partly_searched=partly_searched,
        )
    )


async def _chosen(backend: Backend, request: web.Request) -> Chosen:
    try:
        return msgspec.json.decode(await read_body(backend, request), type=Chosen)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(400, f"the body is not the answer of a preview: {error}") from None


async def _act(backend: Backend, op: str, chosen: Chosen) -> web.Response:
    def ids_of(seqs: list[int], reader: Reader) -> list[str]:
        return related.ids_of(reader.db, seqs)

    # Oldest first, so that retried jobs keep their order and find their dependencies readmitted.
    ordered = sorted(set(chosen.jobs))
    done = 0
    for start in range(0, len(ordered), _CHUNK):
        ids = await backend.scan(partial(ids_of, ordered[start : start + _CHUNK]))
        done += len((await backend.link.ask(op, ids=ids, state=chosen.state))["done"])
    return answers.json(Done(done))
