"""Submit inside the caller's PostgreSQL transaction, so that a rollback takes the jobs along."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from workerd.api.client.connections import Connection, T
from workerd.api.client.route import Route
from workerd.core.errors import UsageError, WorkerdError

if TYPE_CHECKING:
    from collections.abc import Callable

    from workerd.api.client.batch import Batch
    from workerd.api.client.route import Record

# One statement, so that it is whole under autocommit too.
_SEND = """
    SELECT pg_current_xact_id()::text AS sent_in, count(workerd.enqueue(job))
    FROM unnest(%s::text[]) AS job
"""
# A job that was refused because its id is in use is stored under another, which comes first.
_READ = """
    SELECT coalesce(workerd.job_record(%s), workerd.job_record(%s)),
        pg_current_xact_id_if_assigned()::text AS now_in
"""


class Sql(Route):
    longest_pause = 0.1
    waits_for_commit = False  # it writes in the transaction itself

    def __init__(self, connection: Connection, sent_in: str = "") -> None:
        self.connection = connection
        self._sent_in = sent_in

    def send(self, batch: Batch) -> Route:
        return Sql(self.connection, self._row(_SEND, batch.lines)[0])

    def record(self, id: str) -> Record | None:
        text = self._read(id)[0]
        return json.loads(text) if text else None

    def ended(self, id: str) -> Record | None:
        text, transaction = self._read(id)
        if not text:
            raise WorkerdError(
                f"there is no job {id}; it was rolled back, or is past its retention"
            )
        if transaction == self._sent_in:
            raise UsageError(f"job {id} cannot start until its transaction ends; commit, then wait")
        record: Record = json.loads(text)
        return record if record["finished_at"] else None

    async def call(self, function: Callable[[], T]) -> T:
        return await self.connection.call(function)

    def _read(self, id: str) -> list[Any]:
        return self._row(_READ, f"{id}@rejected.x{self._sent_in}", id)

    def _row(self, statement: str, *parameters: object) -> list[Any]:
        return self.connection.row(statement, parameters)
