"""The spool's rejected files."""

import asyncio
import contextlib
import os
import stat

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

_MOST_FILES, _MOST_BYTES = 100, 4000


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


def _name(entry: os.DirEntry[str]) -> str:
    return rejected.shown(os.fsencode(entry.name))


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


def _listing(spool: str) -> list[os.DirEntry[str]]:
    try:
        return rejected.listing(spool)
    except OSError as error:
        raise Refusal(503, f"{spool}/rejected cannot be read: {error.strerror}") from None


def _newest(spool: str) -> RejectedFiles:
    entries, files = _listing(spool), []
    for entry in reversed(entries[-_MOST_FILES:]):
        status = entry.stat(follow_symlinks=False)  # cached by the listing
        reason, content = _head(entry.path + rejected.REASON), _head(entry.path)
        at = rfc3339(status.st_ctime)
        files.append(RejectedFile(_name(entry), at, status.st_size, reason, content))
    return RejectedFiles(files, len(entries))


def _take_in_again(spool: str, name: str) -> None:
    for entry in _listing(spool):
        if _name(entry) == name:
            rejected.take_in_again(spool, entry.name)
            return
    raise Refusal(404, f"there is no rejected file {quoted(name)}")


@endpoint("GET /rejected", "read", {200: RejectedFiles})
async def list_rejected(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """List the newest rejected files, with their reasons."""
    return answers.json(await asyncio.to_thread(_newest, backend.catalog.spool))


@endpoint("POST /rejected/{name}/retry", "operate", {200: Done, 404: Problem})
async def retry_rejected(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Move a rejected file back to incoming/."""
    await asyncio.to_thread(_take_in_again, backend.catalog.spool, request.match_info["name"])
    return answers.json(Done(1))
