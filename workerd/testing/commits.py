"""Under the fixtures, a job waits for the commit of the app's transaction, as in production."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from workerd.api import transactions
from workerd.api.client.held import Held

Hook = Callable[[], None]
_INFO_KEY = "workerd.commit_hooks"


@contextmanager
def in_test_cases() -> Iterator[None]:
    """Django's `TestCase` never commits, so the end of the app's outermost block stands in."""
    django = sys.modules.get("django.db.transaction")
    if django is None:
        yield
        return
    leave = django.Atomic.__exit__

    def leave_and_send(block: Any, *error: Any) -> None:
        leave(block, *error)
        connection = django.get_connection(block.using)
        blocks = getattr(connection, "atomic_blocks", None)  # Django 3 does not keep them
        if blocks and blocks[-1]._from_testcase and not connection.needs_rollback:
            Held.send_all(connection)

    with (
        mock.patch.object(django.Atomic, "__exit__", leave_and_send),
        mock.patch.object(transactions, "test_cases_commit", True),
    ):
        yield


class SessionHooks:
    """Gives a SQLAlchemy session the commit hooks that `Held` expects of a Django connection."""

    def __init__(self, session: Any) -> None:
        from sqlalchemy import event

        # Each hook, after the transactions and savepoints whose rollback would drop it.
        self.run_on_commit: list[tuple[set[Any], Hook]] = []
        self._session = session
        self._committed: Any = None
        event.listen(session, "after_commit", self._note_commit)
        event.listen(session, "after_transaction_end", self._on_end)

    @staticmethod
    def of(session: Any) -> "SessionHooks":
        if _INFO_KEY not in session.info:
            session.info[_INFO_KEY] = SessionHooks(session)
        hooks: SessionHooks = session.info[_INFO_KEY]
        return hooks

    def on_commit(self, hook: Hook) -> None:
        around = set()
        transaction = self._innermost() or self._session.begin()
        while transaction:
            around.add(transaction)
            transaction = transaction.parent
        self.run_on_commit.append((around, hook))

    def _innermost(self) -> Any:
        return self._session.get_nested_transaction() or self._session.get_transaction()

    def _note_commit(self, session: Any) -> None:
        self._committed = self._innermost()

    def _on_end(self, session: Any, ended: Any) -> None:
        if ended is not self._committed:
            self.run_on_commit = [each for each in self.run_on_commit if ended not in each[0]]
        elif ended.parent is None:
            hooks, self.run_on_commit = self.run_on_commit, []
            for _, hook in hooks:
                hook()


def session_of(connection: Any) -> Any:
    """The SQLAlchemy session behind a scoped or async one. None for a plain connection."""
    if hasattr(connection, "session_factory"):
        connection = connection()
    connection = getattr(connection, "sync_session", connection)
    orm = sys.modules.get("sqlalchemy.orm")
    return connection if orm and isinstance(connection, orm.Session) else None
