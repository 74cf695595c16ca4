"""One connection, in libpq's pipeline mode: a statement is sent without waiting for the last."""

import re
import select
from functools import lru_cache
from itertools import count

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from workerd.core.errors import StoreError, StoreUnreachable
from workerd.store.db.database import Row
from workerd.store.db.postgres.address import name_of
from workerd.store.db.postgres.parameters import text_of, type_of

_REFUSALS = re.compile("authentication failed|no password|does not exist|pg_hba|no such database")
_MOST_PREPARED = 500
_FIRST_PATIENCE = 5.0


class Connection:
    """After any failure it is closed, which also rolls its transaction back."""

    def __init__(
        self, settings: dict[str, str], label: str, patience: float, prepare: bool = True
    ) -> None:
        """`label` shows in pg_stat_activity. `patience` is how long the server may be silent."""
        self._name, self._patience = name_of(settings), _FIRST_PATIENCE
        ours = {"application_name": label, "client_encoding": "UTF8"}
        try:
            self._connection = psycopg.connect(
                psycopg.conninfo.make_conninfo(**settings | ours), autocommit=True
            )
        except psycopg.Error as error:
            kind = StoreError if _REFUSALS.search(str(error)) else StoreUnreachable
            raise kind(self._explain(str(error))) from None
        self._pq = self._connection.pgconn
        self._pq.enter_pipeline_mode()
        self._loader = Transformer(self._connection)
        self._poll = select.poll()
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
        self._prepare = False
        self._sent, self._preparing = 0, set[int]()  # results to come; those that only prepare
        try:
            [(pid, encoding)] = self.rows("SELECT pg_backend_pid(), getdatabaseencoding()::text")
        except StoreError as error:  # a pooler lets clients in while its server is down
            raise StoreUnreachable(str(error)) from None
        self._patience = patience
        # A pooler makes a pid up. Behind one, nothing may outlive a transaction.
        self.pooled = pid != self._pq.backend_pid
        self._prepare = prepare and not self.pooled
        if encoding not in ("UTF8", "SQL_ASCII"):
            self.close()
            raise StoreError(f"{self._name} has the encoding {encoding}; workerd needs UTF8")

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def close(self) -> None:
        self._connection.close()

    def fileno(self) -> int:
        return self._pq.socket

    def send(self, sql: str, *parameters: object) -> None:
        """The server starts on it at once. A failure shows at the next `rows`."""
        types, values = tuple(map(type_of, parameters)), list(map(text_of, parameters))
        try:
            name = self._prepared.get((sql, types))
            if not name and self._prepare and len(self._prepared) < _MOST_PREPARED:
                name = self._prepared[sql, types] = b"%d" % len(self._prepared)
                self._pq.send_prepare(name, _numbered(sql), types)
                self._preparing.add(self._sent)
                self._sent += 1
            self._sent += 1
            if name:
                self._pq.send_query_prepared(name, values, None, Format.BINARY)
            else:
                self._pq.send_query_params(_numbered(sql), values, types, None, Format.BINARY)
        except psycopg.Error as error:
            raise self._failure(str(error)) from None

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        self.send(sql, *parameters)
        return self.answers(1)[0]

    def answers(self, count: int) -> list[list[Row]]:
        """Wait for all that was sent. Returns the rows of the last `count` statements."""
        try:
            return list(map(self._load, self._results()[-count:]))
        except psycopg.Error as error:
            raise self._failure(str(error)) from None

    def _load(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def flush(self) -> None:
        """Let the server work on what was sent, while we go on."""
        try:
            while self._pq.flush():
                self._wait(select.POLLIN | select.POLLOUT)
        except psycopg.Error as error:
            raise self._failure(str(error)) from None

    def notifications(self) -> list[str]:
        """The payloads that have come, without waiting."""
        try:
            self._pq.consume_input()
            return [each.extra.decode(errors="replace") for each in iter(self._pq.notifies, None)]
        except psycopg.Error as error:
            raise self._failure(str(error)) from None

    def _results(self) -> list[PGresult]:
        pq, results, preparing = self._pq, list[PGresult](), self._preparing
        self._sent, self._preparing = 0, set()
        pq.pipeline_sync()
        self.flush()
        while True:
            while pq.is_busy():
                self._wait(select.POLLIN)
            result = pq.get_result()
            if result is None:  # between two statements
                if self.closed:
                    raise self._failure("the connection was lost")
            elif result.status == ExecStatus.FATAL_ERROR:
                # Only the first line: the details may quote a job's arguments.
                raise self._failure(result.get_error_message().partition("\n")[0])
            elif result.status == ExecStatus.PIPELINE_SYNC:
                return [each for place, each in enumerate(results) if place not in preparing]
            else:
                results.append(result)

    def _wait(self, events: int) -> None:
        self._poll.register(self._pq.socket, events)
        if not self._poll.poll(self._patience * 1000):
            raise self._failure(f"it has not answered for {self._patience:g}s")
        self._pq.consume_input()

    def _failure(self, cause: str) -> StoreError:
        self.close()
        return StoreError(self._explain(cause))

    def _explain(self, cause: str) -> str:
        return f"{self._name}: {' '.join(cause.split())}"


@lru_cache(_MOST_PREPARED)
def _numbered(sql: str) -> bytes:
    sql, numbers = sql.replace("NOT IN ?", "<> ALL(?)").replace("IN ?", "= ANY(?)"), count(1)
    return re.sub(r"'[^']*'|(\?)", lambda m: f"${next(numbers)}" if m[1] else m[0], sql).encode()
