"""The spool's rejected files."""

import asyncio
import contextlib
import os
import stat
import time
from collections.abc import Iterator
from typing import Annotated, Literal

from aiohttp import web
from msgspec import UNSET, Struct, UnsetType

from workerd.core.errors import quoted
from workerd.core.record import rfc3339
from workerd.spool import rejected
from workerd.web import answers
from workerd.web.answers import Problem, Refusal
from workerd.web.api.bulk import Done
from workerd.web.api.queries import wait_parameter
from workerd.web.backend import Backend
from workerd.web.endpoint import NoQuery, endpoint

_MOST_BYTES = 4000
_LOOK_EVERY = 0.02
_CLOCK_OF_FILES = 5  # CLOCK_REALTIME_COARSE, which `time` has no name for


class RejectedFile(Struct):
    """`reason` and `content` are the first 4,000 bytes of each. `cut` names any with more."""

    name: str
    rejected_at: str | None
    size: int
    reason: str
    content: str
    cut: list[str]


class RejectedFiles(Struct):
    """The newest 100 of `total`."""

    files: list[RejectedFile]
    total: int


class TakenIn(Done):
    """With `wait`, what became of the file. If it was rejected again, `reason` says why."""

    outcome: Literal["accepted", "rejected", "unread"] | UnsetType = UNSET
    reason: str | UnsetType = UNSET


class TakeInQuery(Struct):
    wait: Annotated[float, wait_parameter("the file to be read")] = 0


def _shown(name: str) -> str:
    return rejected.shown(os.fsencode(name))


def _head(path: str) -> bytes:
    """A caller may have dropped a pipe, or a link to a file that only the daemon can read."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                return os.read(descriptor, _MOST_BYTES + 1)
        finally:
            os.close(descriptor)
    return b""


def _text(head: bytes) -> str:
    return head[:_MOST_BYTES].decode(errors="replace")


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
            heads = {"reason": _head(path + rejected.REASON), "content": _head(path)}
            file = RejectedFile(
                name=_shown(name),
                rejected_at=rfc3339(status.st_ctime),
                size=status.st_size,
                reason=_text(heads["reason"]),
                content=_text(heads["content"]),
                cut=[part for part, head in heads.items() if len(head) > _MOST_BYTES],
            )
            files.append(file)
    return files


def _find(folder: str, shown: str) -> str | None:
    """Only a name that is shown with escapes takes a search."""
    if "\\" in shown:
        return next((e.name for e in rejected.entries_of(folder) if _shown(e.name) == shown), None)
    plain = "/" not in shown and rejected.is_rejected_file(shown)
    return shown if plain and os.path.lexists(f"{folder}/{shown}") else None


def _take_in_again(spool: str, shown: str) -> tuple[int, str]:
    """A descriptor that follows the file wherever it is moved, and its name in incoming/."""
    with _folder(spool) as folder, contextlib.suppress(FileNotFoundError):
        if spool and (name := _find(folder, shown)):
            descriptor = os.open(f"{folder}/{name}", os.O_PATH | os.O_NOFOLLOW)
            try:
                return descriptor, rejected.take_in_again(spool, name)
            except OSError:
                os.close(descriptor)
                raise
    raise Refusal(404, f"there is no rejected file {quoted(shown)}")


def _outcome(spool: str, descriptor: int, name: str, since: int) -> TakenIn:
    folder = os.path.realpath(f"{spool}/rejected")
    path = os.readlink(f"/proc/self/fd/{descriptor}")
    if os.path.dirname(path) == folder:
        return TakenIn(1, "rejected", _text(_head(path + rejected.REASON)))
    if not path.endswith(" (deleted)"):
        return TakenIn(1, "unread")
    # If only some of its jobs are bad, those were copied before it was removed.
    for suffix in ("", *(f".{number}" for number in range(1, 10))):
        copy = f"{folder}/{name}{suffix}"
        with contextlib.suppress(OSError):
            if os.lstat(copy).st_ctime_ns >= since:
                return TakenIn(1, "rejected", _text(_head(copy + rejected.REASON)))
    return TakenIn(1, "accepted")


@endpoint("GET /rejected", "read", {200: RejectedFiles})
async def list_rejected(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """List the newest rejected files, with their reasons."""
    if not backend.catalog.spool:
        return answers.json(RejectedFiles([], 0))
    with _folder(backend.catalog.spool) as folder:
        names, total = await backend.rejected.newest(folder)
        files = await asyncio.to_thread(_describe, folder, names)
    return answers.json(RejectedFiles(files, total))


@endpoint("POST /rejected/{name}/retry", "operate", {200: TakenIn, 404: Problem})
async def retry_rejected(
    backend: Backend, request: web.Request, query: TakeInQuery
) -> web.Response:
    """Move a rejected file back to incoming/."""
    spool = backend.catalog.spool
    deadline = time.monotonic() + query.wait
    since = time.clock_gettime_ns(_CLOCK_OF_FILES)
    descriptor, name = await asyncio.to_thread(_take_in_again, spool, request.match_info["name"])
    try:
        if not query.wait:
            return answers.json(TakenIn(1))
        while True:
            taken = await asyncio.to_thread(_outcome, spool, descriptor, name, since)
            if taken.outcome != "unread" or time.monotonic() > deadline:
                return answers.json(taken)
            await asyncio.sleep(_LOOK_EVERY)
    finally:
        os.close(descriptor)
