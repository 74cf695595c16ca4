"""Submit inside the caller's PostgreSQL transaction, so that a rollback takes the jobs along."""

from __future__ import annotations

from workerd.client.route import Route
from workerd.core.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from workerd.client.batch import Batch
    from workerd.client.route import Record


class Sql(Route):
    def __init__(self, connection: Any, follower: Route | None) -> None:
        self._connection, self._follower = connection, follower

    def send(self, batch: Batch) -> Route:
        cursor = self._connection.cursor()
        if not hasattr(cursor, "close") or hasattr(cursor, "__aenter__"):
            raise UsageError("connection must be a DB-API connection, not an async one")
        try:  # one statement, so that it is whole under autocommit too
            cursor.execute(
                "SELECT count(workerd.enqueue(job)) FROM unnest(%s::text[]) AS job", (batch.lines,)
            )
        finally:
            cursor.close()
        return self._follower or self

    def record(self, id: str) -> Record | None:
        if not self._follower:
            raise UsageError("to follow jobs, give the client a url or a spool too")
        return self._follower.record(id)
