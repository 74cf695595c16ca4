"""Find the Django transactions that the calling code is inside. It never loads Django itself."""

from __future__ import annotations

import sys
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterator
    from typing import Any

    Connection = Any  # one of `django.db.connections`

# A connection belongs to a thread. These are those of the code that this thread works for.
_CARRIED: ContextVar[tuple[Connection, ...]] = ContextVar("workerd.carried", default=())
# How deep in `atomic()` the submitter of an inline job was, for each connection.
_SUBMITTERS: ContextVar[dict[Connection, int]] = ContextVar("workerd.submitters")
test_cases_commit = False  # the pytest fixtures end an app's block in a `TestCase` as a commit


def in_atomic() -> list[Connection]:
    """The connections on which the caller is inside `atomic()`."""
    if not _uses_django():
        return []
    candidates = dict.fromkeys([*_CARRIED.get(), *_of_this_thread()])
    return [each for each in candidates if each.in_atomic_block]


def awaiting_commit() -> list[Connection]:
    """Those of `in_atomic` that will commit, and run their hooks, when the outermost block ends.

    That leaves out a `TestCase`, which never commits, and connections with autocommit off.
    """
    return [each for each in in_atomic() if each.commit_on_exit and not _in_test_case(each)]


def opened_by_job() -> list[Connection]:
    """Those of `in_atomic` on which the running job itself has entered a block."""
    submitters = _SUBMITTERS.get({})
    return [each for each in in_atomic() if _depth(each) > submitters.get(each, 0)]


def refuse_inside_atomic(action: str) -> None:
    """For what is stored at once, whatever becomes of the job's own transaction."""
    if "django.db" in sys.modules and (connections := opened_by_job()):
        raise RuntimeError(
            f'{action}() is inside atomic() on the database "{connections[0].alias}", so a '
            f"rollback would undo work that it counts as done; commit, then {action}"
        )


@contextmanager
def inline_job() -> Iterator[None]:
    """Around a job that runs within its submitter's transactions, which are not its own."""
    token = _SUBMITTERS.set({each: _depth(each) for each in in_atomic()})
    try:
        yield
    finally:
        _SUBMITTERS.reset(token)


@asynccontextmanager
async def carried() -> AsyncIterator[None]:
    """Show a coroutine's transactions to the threads that it hands work to."""
    connections = in_atomic()
    if _uses_django():
        from asgiref.sync import SyncToAsync, sync_to_async

        # With `asyncio.run` in a sync view, this is the ORM's thread, and would wait for itself.
        if not getattr(SyncToAsync.threadlocal, "main_event_loop", None):
            with suppress(RuntimeError):  # the coroutine has outlived its request's thread
                connections += await sync_to_async(in_atomic)()
    token = _CARRIED.set(tuple(connections))
    try:
        yield
    finally:
        _CARRIED.reset(token)


def _uses_django() -> bool:
    if not hasattr(sys.modules.get("django.db"), "connections"):
        return False
    return bool(sys.modules["django.conf"].settings.configured)


def _of_this_thread() -> list[Connection]:
    import asyncio

    found = _in_use()
    if loop := asyncio._get_running_loop():
        # While a loop runs, Django hides the connections of the code that started it.
        asyncio._set_running_loop(None)
        try:
            found += _in_use()
        finally:
            asyncio._set_running_loop(loop)
    return found


def _in_use() -> list[Connection]:
    connections = sys.modules["django.db"].connections
    if sys.modules["django"].VERSION < (4, 1):
        return list(connections.all())
    return list(connections.all(initialized_only=True))


def _in_test_case(connection: Connection) -> bool:
    blocks = getattr(connection, "atomic_blocks", ())  # Django 3 does not keep them
    if test_cases_commit:
        blocks = blocks[-1:]
    return any(block._from_testcase for block in blocks)


def _depth(connection: Connection) -> int:
    return 1 + len(connection.savepoint_ids)
