"""One connection, in libpq's pipeline mode: a statement is sent without waiting for the last.

psycopg's own pipeline takes 1.5 to 2.6 times the processor time for the store's transactions, and
waits for a silent server with no limit.
"""

import re
import select
import time
from collections.abc import Callable
from functools import lru_cache
from itertools import count

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import make_conninfo
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult

from workerd.core.errors import StoreError, StoreUnreachable, Unstorable
from workerd.store.db.database import Row
from workerd.store.db.postgres.address import Address
from workerd.store.db.postgres.errors import ServerTooOld, WrongEncoding
from workerd.store.db.postgres.parameters import text_of, type_of

OLDEST_SERVER = 14
_MOST_PREPARED = 500
_FIRST_PATIENCE = 5.0
_LAST_CHANCE = 0.5  # for an answer that set out just as we gave up
# Of SQLSTATE: a bad value, one that breaks a constraint, and one past a built-in limit.
_UNSTORABLE_CLASSES = (b"22", b"23", b"54")
_GREETING = "SELECT pg_backend_pid(), getdatabaseencoding()::text"


class Connection:
    """After any failure it is closed, which also rolls its transaction back."""

    def __init__(
        self,
        address: Address,
        label: str,
        patience: float,
        *,
        prepare: bool = False,
        keep_waiting: Callable[[float], bool] | None = None,
    ) -> None:
        """`label` shows in pg_stat_activity. `patience` is how long the server may be silent.

        `keep_waiting` can renew that patience. It is given the seconds of silence so far.
        """
        self._address = address
        ours = {"application_name": label, "client_encoding": "UTF8"}
        try:
            conninfo = make_conninfo(**address.settings | ours)
            self._connection = psycopg.connect(conninfo, autocommit=True)
        except psycopg.Error as error:
            raise StoreUnreachable(address.explain(str(error))) from None
        self._pq = self._connection.pgconn
        self._pq.enter_pipeline_mode()
        self._loader = Transformer(self._connection)
        self._poll = select.poll()
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
        self._prepare = False
        self._wanted: list[bool] = []  # for each result to come; one that only prepares is not
        self._patience = _FIRST_PATIENCE
        self._keep_waiting: Callable[[float], bool] | None = None
        self.pooled = self._greet()
        self._prepare = prepare and not self.pooled  # behind a pooler nothing outlives a commit
        self._patience = patience
        self._keep_waiting = keep_waiting

    def _greet(self) -> bool:
        """Check the server. Returns whether a pooler stands before it, which makes a pid up."""
        try:
            [(pid, encoding)] = self.rows(_GREETING)
        except StoreError as error:  # a pooler lets clients in while its server is down
            raise StoreUnreachable(str(error)) from None
        version = self._pq.server_version // 10_000
        if version < OLDEST_SERVER:
            cause = f"it is PostgreSQL {version}; workerd needs {OLDEST_SERVER} or later"
            raise self._failure(cause, ServerTooOld)
        if encoding != "UTF8":
            raise self._failure(f"its encoding is {encoding}; workerd needs UTF8", WrongEncoding)
        return bool(pid != self._pq.backend_pid)

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def close(self) -> None:
        self._connection.close()

    def fileno(self) -> int:
        return self._pq.socket

    def send(self, sql: str, *parameters: object) -> None:
        """Queue one statement. A failure shows at the next `rows` or `answers`."""
        types = tuple(map(type_of, parameters))
        values = list(map(text_of, parameters))
        try:
            if name := self._prepared_name(sql, types):
                self._pq.send_query_prepared(name, values, None, Format.BINARY)
            else:
                self._pq.send_query_params(_numbered(sql), values, types, None, Format.BINARY)
        except psycopg.Error as error:
            raise self._failure(str(error)) from None
        self._wanted.append(True)

    def _prepared_name(self, sql: str, types: tuple[int, ...]) -> bytes | None:
        name = self._prepared.get((sql, types))
        if not name and self._prepare and len(self._prepared) < _MOST_PREPARED:
            name = b"%d" % len(self._prepared)
            self._pq.send_prepare(name, _numbered(sql), types)
            self._prepared[sql, types] = name
            self._wanted.append(False)
        return name

    def send_script(self, script: str) -> None:
        """Queue several statements as they are written. A pipeline takes only one at a time."""
        block = f"DO $block$ BEGIN EXECUTE $script$ {script} $script$; END $block$"
        try:
            self._pq.send_query_params(block.encode(), None)
        except psycopg.Error as error:
            raise self._failure(str(error)) from None
        self._wanted.append(True)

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
        wanted = self._wanted
        self._wanted = []
        self._pq.pipeline_sync()
        self.flush()
        results: list[PGresult] = []
        while True:
            while self._pq.is_busy():
                self._wait(select.POLLIN)
            result = self._pq.get_result()
            if result is None:  # between two statements
                if self.closed:
                    raise self._failure("the connection was lost")
            elif result.status == ExecStatus.FATAL_ERROR:
                raise self._refusal(result)
            elif result.status == ExecStatus.PIPELINE_SYNC:
                return [each for each, keep in zip(results, wanted, strict=True) if keep]
            else:
                results.append(result)

    def _wait(self, events: int) -> None:
        self._poll.register(self._pq.socket, events)
        began = time.monotonic()
        while not self._poll.poll(self._patience * 1000):
            silence = time.monotonic() - began
            if self._keep_waiting and self._keep_waiting(silence):
                continue
            if not self._poll.poll(_LAST_CHANCE * 1000):
                raise self._failure(f"it has not answered for {silence:.0f}s")
        self._pq.consume_input()

    def _refusal(self, result: PGresult) -> StoreError:
        # Only the first line: the details may quote a job's arguments.
        cause = result.get_error_message().partition("\n")[0]
        sqlstate = result.error_field(DiagnosticField.SQLSTATE) or b""
        kind = Unstorable if sqlstate.startswith(_UNSTORABLE_CLASSES) else StoreError
        return self._failure(cause, kind)

    def _failure(self, cause: str, kind: type[StoreError] = StoreError) -> StoreError:
        self.close()
        return kind(self._address.explain(cause))


@lru_cache(_MOST_PREPARED)
def _numbered(sql: str) -> bytes:
    """From the store's way of writing parameters to PostgreSQL's."""
    numbers = count(1)

    def number(match: re.Match[str]) -> str:
        return f"${next(numbers)}" if match[0] == "?" else match[0]

    sql = sql.replace("NOT IN ?", "<> ALL(?)").replace("IN ?", "= ANY(?)")
    return re.sub(r"'[^']*'|\?", number, sql).encode()
