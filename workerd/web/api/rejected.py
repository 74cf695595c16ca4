"""The spool's rejected files."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Iterator

from aiohttp import web
from msgspec import Struct

from workerd.core.errors import quoted
from workerd.core.record import rfc3339
from workerd.spool import rejected
from workerd.web import answers
from workerd.web.answers import Problem, Refusal
from workerd.web.api.lists import Done
from workerd.web.backend import Backend
from workerd.web.endpoint import NoQuery, endpoint

_MOST_BYTES = 4000


class RejectedFile(Struct):
    """`reason` and `content` are the first 4,000 bytes of each."""

    name: str
    rejected_at: str | None
    size: int
    reason: str
    content: str


class RejectedFiles(Struct):
    """The newest 100 of `total`."""

    files: list[RejectedFile]
    total: int


def _shown(name: str) -> str:
    return rejected.shown(os.fsencode(name))


def _head(path: str) -> str:
    """A caller may have dropped a pipe, or a link to a file that only the daemon can read."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                return os.read(descriptor, _MOST_BYTES).decode(errors="replace")
        finally:
            os.close(descriptor)
    return ""


@contextlib.contextmanager
def _folder(spool: str) -> Iterator[str]:
    try:
        yield f"{spool}/rejected"
    except OSError as error:
        raise Refusal(503, f"{spool}/rejected cannot be read: {error.strerror}") from None


def _describe(folder: str, names: list[str]) -> list[RejectedFile]:
    files = []
    for name in names:
        path = f"{folder}/{name}"
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(path)
            reason = _head(path + rejected.REASON)
            at = rfc3339(status.st_ctime)
            files.append(RejectedFile(_shown(name), at, status.st_size, reason, _head(path)))
    return files


def _find(folder: str, shown: str) -> str | None:
    """Only a name that is shown with escapes takes a search."""
    if "\\" in shown:
        return next((e.name for e in rejected.entries_of(folder) if _shown(e.name) == shown), None)
    plain = "/" not in shown and rejected.is_rejected_file(shown)
    return shown if plain and os.path.lexists(f"{folder}/{shown}") else None


def _take_in_again(spool: str, shown: str) -> None:
    with _folder(spool) as folder:
        name = _find(folder, shown) if spool else None
    if not name:
        raise Refusal(404, f"there is no rejected file {quoted(shown)}")
    rejected.take_in_again(spool, name)


@endpoint("GET /rejected", "read", {200: RejectedFiles})
async def list_rejected(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """List the newest rejected files, with their reasons."""
    if not backend.catalog.spool:
        return answers.json(RejectedFiles([], 0))
    with _folder(backend.catalog.spool) as folder:
        names, total = await backend.rejected.newest(folder)
        files = await asyncio.to_thread(_describe, folder, names)
    return answers.json(RejectedFiles(files, total))


@endpoint("POST /rejected/{name}/retry", "operate", {200: Done, 404: Problem})
async def retry_rejected(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Move a rejected file back to incoming/."""
    await asyncio.to_thread(_take_in_again, backend.catalog.spool, request.match_info["name"])
    return answers.json(Done(1))
