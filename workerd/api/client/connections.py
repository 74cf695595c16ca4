"""Run a statement in an app's PostgreSQL transaction, whichever library has opened it.

Statements mark their parameters with `%s`. No library is imported that the app has not loaded.
"""

from __future__ import annotations

import inspect
import sys
from contextlib import closing
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from workerd.core.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Callable

    Parameters = tuple[object, ...]

T = TypeVar("T")

# In a thread that works for a coroutine: has that coroutine run a statement, and gives the row.
_ASK: ContextVar[Callable[[str, Parameters], list[Any]]] = ContextVar("workerd.ask")


def adapt(connection: Any) -> Connection:
    packages = {kind.__module__.partition(".")[0] for kind in type(connection).__mro__}
    if "asyncpg" in packages and hasattr(connection, "transaction"):
        return _Asyncpg(connection)
    if hasattr(connection, "cursor") and not hasattr(connection, "__aenter__"):
        return Connection(connection)
    if "psycopg" in packages and hasattr(connection, "cursor"):
        return _AsyncPsycopg(connection)
    if "sqlalchemy" in packages and hasattr(connection, "commit"):
        is_async = inspect.iscoroutinefunction(connection.commit)
        return _AsyncSqlAlchemy(connection) if is_async else _SqlAlchemy(connection)
    raise UsageError(
        "connection must be a connection of psycopg, asyncpg or SQLAlchemy, or a session; "
        f"a {type(connection).__name__} has no transaction for the job to join"
    )


class Connection:
    """One that follows the DB-API."""

    def __init__(self, connection: Any) -> None:
        self.wrapped = connection

    def row(self, statement: str, parameters: Parameters) -> list[Any]:
        with closing(self.wrapped.cursor()) as cursor:
            cursor.execute(statement, parameters)
            return _values(cursor.fetchone())

    async def call(self, function: Callable[[], T]) -> T:
        """Run, for a coroutine, blocking code that may use `row`."""
        import asyncio

        return await asyncio.to_thread(function)


class _SqlAlchemy(Connection):
    def row(self, statement: str, parameters: Parameters) -> list[Any]:
        connection = self.wrapped
        if not hasattr(connection, "dialect"):  # a session
            connection = connection.connection()
        return list(connection.execute(*_as_text(connection, statement, parameters)).one())

    async def call(self, function: Callable[[], T]) -> T:
        """In another thread, a scoped session would be another session, which nobody commits."""
        return function()


class _Async(Connection):
    """The client's code blocks, so it runs in a thread. The caller's own task runs its statements.

    So a caller that is cancelled leaves no statement behind, which could follow its rollback.
    """

    async def _row(self, statement: str, parameters: Parameters) -> list[Any]:
        raise NotImplementedError

    def row(self, statement: str, parameters: Parameters) -> list[Any]:
        ask = _ASK.get(None)
        if ask is None:
            raise UsageError(
                "this connection is async, so await the async form: asubmit, aresult and so on"
            )
        return ask(statement, parameters)

    async def call(self, function: Callable[[], T]) -> T:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor
        from queue import SimpleQueue

        loop = asyncio.get_running_loop()
        questions: asyncio.Queue[tuple[str, Parameters] | None] = asyncio.Queue()
        answers: SimpleQueue[list[Any] | None] = SimpleQueue()

        def ask(statement: str, parameters: Parameters) -> list[Any]:
            loop.call_soon_threadsafe(questions.put_nowait, (statement, parameters))
            row = answers.get()
            if row is None:
                raise asyncio.CancelledError
            return row

        context = copy_context()
        context.run(_ASK.set, ask)
        thread = ThreadPoolExecutor(1)  # the loop's own threads may be needed to connect
        returned = loop.run_in_executor(thread, context.run, function)
        returned.add_done_callback(lambda _: questions.put_nowait(None))
        try:
            while question := await questions.get():
                answers.put(await self._row(*question))
            return returned.result()
        finally:
            returned.cancel()
            answers.put(None)
            thread.shutdown(wait=False)


class _AsyncPsycopg(_Async):
    async def _row(self, statement: str, parameters: Parameters) -> list[Any]:
        async with self.wrapped.cursor() as cursor:
            await cursor.execute(statement, parameters)
            return _values(await cursor.fetchone())


class _Asyncpg(_Async):
    async def _row(self, statement: str, parameters: Parameters) -> list[Any]:
        marks = tuple(f"${number}" for number, _ in enumerate(parameters, 1))
        return list(await self.wrapped.fetchrow(statement % marks, *parameters))


class _AsyncSqlAlchemy(_Async):
    async def _row(self, statement: str, parameters: Parameters) -> list[Any]:
        connection = self.wrapped
        if not hasattr(connection, "dialect"):  # a session
            connection = await connection.connection()
        result = await connection.execute(*_as_text(connection, statement, parameters))
        return list(result.one())


def _as_text(connection: Any, statement: str, parameters: Parameters) -> tuple[Any, Any]:
    """The statement and its parameters, for SQLAlchemy."""
    if connection.dialect.name != "postgresql":
        raise UsageError(
            f"the connection is to {connection.dialect.name}, and must be to workerd's PostgreSQL "
            "database; with any other, commit and then submit to the spool"
        )
    named = {f"p{number}": value for number, value in enumerate(parameters)}
    marks = tuple(f"(:{name})" for name in named)  # a bare name could not be followed by a cast
    return sys.modules["sqlalchemy"].text(statement % marks), named


def _values(row: Any) -> list[Any]:
    return list(row.values() if isinstance(row, dict) else row)
