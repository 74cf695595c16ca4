"""`POST /jobs`. The master validates and stores the body, exactly as it does a job file."""

import asyncio
from typing import Any

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError
from msgspec import UNSET, Struct, UnsetType

from workerd.core.errors import StoreError
from workerd.core.job import ENDED
from workerd.core.parsing.values import show_duration, show_size
from workerd.core.record import Record
from workerd.core.split import WINDOW, Splitter
from workerd.web import answers
from workerd.web.answers import Problem, Refusal
from workerd.web.api.queries import Wait
from workerd.web.backend import Backend
from workerd.web.endpoint import endpoint, sender_of

MOST_JOBS = 100_000  # a body is one transaction, and no job is dispatched during one


class Accepted(Struct, kw_only=True):
    """Jobs that are safely stored. `id` is there if exactly one was sent."""

    id: str | UnsetType = UNSET
    ids: list[str]


class RejectedJob(Struct):
    line: int
    id: str | None
    reason: str


class SomeRejected(Problem):
    """Jobs that cannot run. The others, in `ids`, are stored and will."""

    rejected: list[RejectedJob]
    ids: list[str]


@endpoint(
    "POST /jobs",
    "submit",
    {200: Record, 202: Accepted, 408: Problem, 413: Problem, 415: Problem, 422: SomeRejected},
)
async def submit_jobs(backend: Backend, request: web.Request, query: Wait) -> web.Response:
    """Submit jobs.

    The body is what a job file may hold: one job, an array of them, or one a line. The answer
    comes after the commit. With `wait` and one job, it is the job's record if that ends in time.
    A token that may not read gets 403 in place of the record of another submitter's job.
    """
    body = await read_body(backend, request)
    if not body or body.isspace():
        raise Refusal(400, 'the body is empty; send a job, such as {"task": "NAME"}')
    sender = sender_of(request, backend.tokens)
    results = await _store(backend, body, sender)
    ids = [each for each in results if type(each) is str]
    if len(ids) < len(results):
        rejected = [each for each in results if type(each) is not str]
        detail = rejected[0]["reason"]
        if len(results) > 1:
            count = f"{len(rejected):,} of {len(results):,} jobs rejected"
            detail = f"{count}; line {rejected[0]['line']}: {detail}"
        raise Refusal(422, detail, rejected=rejected, ids=ids)
    if len(ids) != 1:
        return answers.json(Accepted(ids=ids), 202)
    if query.wait and (record := await _ended_record(backend, ids[0], sender, query.wait)):
        return answers.json(record)
    return answers.json(Accepted(id=ids[0], ids=ids), 202)


async def read_body(backend: Backend, request: web.Request) -> bytes:
    http = backend.http
    stream = request.content
    if "Content-Encoding" in request.headers:
        raise Refusal(415, "send the body as it is, with no Content-Encoding")
    size = request.content_length or 0
    chunks = []
    try:
        if stream.is_eof():  # the usual case, which needs no timer
            chunks.append(stream.read_nowait())
            size = len(chunks[0])
        elif size <= http.max_body:
            size = 0
            expects = request.headers.get("Expect", "").lower()
            if expects == "100-continue" and request.version == HttpVersion11 and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async with asyncio.timeout(http.client_timeout):
                while size <= http.max_body and (chunk := await stream.readany()):
                    chunks.append(chunk)
                    size += len(chunk)
    except TimeoutError:
        limit = show_duration(http.client_timeout)
        raise Refusal(408, f"the body took over {limit} (http.client_timeout)") from None
    except (web.RequestPayloadError, HttpProcessingError, OSError):
        raise Refusal(400, "the body was cut off, or its chunks are malformed") from None
    if size > http.max_body:
        raise Refusal(413, f"the body is over {show_size(http.max_body)} (http.max_body)")
    return b"".join(chunks)


async def _store(backend: Backend, body: bytes, sender: str | None) -> Any:
    """For each job, its id or why it was rejected."""
    if len(body) <= WINDOW:
        return await backend.link.ask("submit", body=body, source="http", sender=sender)
    async with backend.large_body:  # so that they pile up here, not in the master
        if len(body) > MOST_JOBS:  # a job takes at least a byte
            await asyncio.to_thread(_refuse_too_many, body, backend.catalog.limits.job)
        return await backend.link.ask("submit", body=body, source="http", sender=sender)


def _refuse_too_many(body: bytes, largest_job: int) -> None:
    splitter = Splitter.of(body, largest_job)
    count = 0
    while not splitter.done:
        count += len(splitter.next_piece().requests)
        if count > MOST_JOBS:
            raise Refusal(413, f"the body holds over {MOST_JOBS:,} jobs; send them in parts")


async def _ended_record(
    backend: Backend, id: str, sender: str | None, seconds: float
) -> Record | None:
    await backend.link.wait_for_end(id, seconds)
    try:
        record = await backend.read(lambda reader: reader.record_for(id, sender))
    except StoreError:  # the job is stored, and a 503 would deny that
        return None
    return record if record and record.state in ENDED else None
