"""The `Database` interface on PostgreSQL. Hosts take turns to write, under one advisory lock.

Locks and settings last for one transaction only, so a pooler may stand in between.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence

from workerd.core.errors import StoreError, StoreUnreachable
from workerd.store.db import schema
from workerd.store.db.database import IfOlder, Row
from workerd.store.db.postgres import backends, beginnings, login
from workerd.store.db.postgres.address import Address
from workerd.store.db.postgres.connection import Connection
from workerd.store.db.postgres.names import NOW, SERVER
from workerd.store.db.postgres.parameters import Column
from workerd.store.db.postgres.read_ahead import ReadAhead
from workerd.store.db.postgres.schema import format_of, migrate

_WRITER_PATIENCE = 2.0  # after this much silence, it finds out what its backend is doing
_BLIND_PATIENCE = 30.0  # ... and if it cannot, it gives up after this much
_LARGEST_STATEMENT = 200_000_000  # characters; a message may have 1 GB
# See formats/2.sql. The keys of these tables begin with their generation.
_KEYED_BY_GENERATION = frozenset({"counts", "hosts", "queues"})
_TURNS_A_GENERATION = 100

_START = f"SELECT {NOW}, version, server, {SERVER} FROM format"
# This server may lack the last one's last commits, and so not know every number that was given
# out. The clock keeps the leap ahead even if an earlier leap was lost in the same way.
_SKIP_LOST_NUMBERS = f"UPDATE counter SET last = greatest(last + 1e9, {NOW} * 1e6)::bigint"
_NOTE_SERVER = "UPDATE format SET server = ?"
_COLUMN_TYPES = """
    SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute
    WHERE attrelid = to_regclass(?) AND attnum > 0
"""
_SIZE = """
    SELECT sum(pg_total_relation_size(oid)) FROM pg_class
    WHERE relnamespace = 'workerd'::regnamespace AND relkind = 'r'
"""


class Postgres:
    shared = True
    is_postgres = True
    short_of_space = False

    def __init__(
        self, url: str, *, write: bool, create: bool = True, if_older: IfOlder | None = None
    ) -> None:
        """It connects at its first transaction, and again after a failure."""
        self.address = Address(url)
        self.name = self.address.name
        self.server = 0.0  # the one that has the current transaction: see `names.SERVER`
        self.reachable = True  # as far as the last login showed
        self._write = write
        self._create = create
        self._if_older = if_older or IfOlder.usual(write)
        self._label = f"workerd {os.urandom(6).hex()}"
        self._connection: Connection | None = None
        self._writing_since: float | None = None
        self._turns = 0
        self._ahead = ReadAhead()
        self._types: dict[str, dict[str, str]] = {}

    def check(self) -> None:
        """Raise if the server is up and can never be used as it is. One that is away may return."""
        with contextlib.suppress(StoreUnreachable):
            login.check(self.address)
            with self.reading():
                pass

    def _connect(self) -> Connection:
        replaces_one = self._connection is not None
        try:
            self._connection = self._log_in()
        except StoreError:
            self.reachable = False
            raise
        self.reachable = True
        try:
            if replaces_one:
                backends.end_earlier(self._connection, self._label)
            self._migrate(self._connection)
        except BaseException:
            self.close()
            raise
        return self._connection

    def _log_in(self) -> Connection:
        if not self._write:
            return Connection(self.address, self._label, beginnings.LONGEST_READ + 1)
        return Connection(
            self.address,
            self._label,
            _WRITER_PATIENCE,
            prepare=True,
            keep_waiting=self._is_worth_waiting,
        )

    def _is_worth_waiting(self, silence: float) -> bool:
        """A new connection cures a silent one, but would wait as long for a lock or a standby."""
        try:
            return backends.is_at_work(self.address, self._label)
        except StoreError:
            return silence < _BLIND_PATIENCE

    def _migrate(self, connection: Connection) -> None:
        version = format_of(connection)
        if not version and not self._create:
            raise StoreError(f"{self.name} has lost its schema workerd; restore it, or restart")
        if schema.steps_from(version, self.name):
            if version and self._if_older is not IfOlder.MIGRATE:
                raise StoreError(
                    f"{self.name} has an older format, which a daemon migrates when it starts; "
                    "stop the daemons of all hosts, upgrade them, and start them again"
                )
            migrate(connection, self.name)
        self._create = False

    @property
    def writer(self) -> str:
        """The label under which it holds the lock, unless it has been at it for too long."""
        since = self._writing_since
        if since is not None and time.monotonic() - since > beginnings.LONGEST_TURN:
            return ""
        return self._label

    @contextlib.contextmanager
    def writing(self) -> Iterator[float]:
        try:
            with self._transaction(beginnings.WRITING) as (now, last_server):
                self._writing_since = time.monotonic()
                if last_server != self.server:
                    self.run(_SKIP_LOST_NUMBERS)
                    self.run(_NOTE_SERVER, self.server)
                yield now
                self._turns += 1
                if self._turns % _TURNS_A_GENERATION == 0:
                    self.run("SELECT leave_dead_rows_behind()")
        finally:
            self._writing_since = None

    @contextlib.contextmanager
    def reading(self) -> Iterator[float]:
        with self._transaction(beginnings.READING) as (now, _):
            yield now

    @contextlib.contextmanager
    def _transaction(self, opening: Sequence[str]) -> Iterator[tuple[float, float]]:
        """Gives the store's time, and the server that took the last write."""
        now, version, last_server, self.server = self._begin(opening)
        connection = self._open()
        try:
            schema.steps_from(version, self.name)
            yield now, last_server
            connection.rows("COMMIT")
        except BaseException:
            connection.close()
            raise

    def _begin(self, opening: Sequence[str]) -> Row:
        if self._connection and not self._connection.closed:
            with contextlib.suppress(StoreError):  # the server may have gone while it was idle
                return self._begin_on(self._connection, opening)
        return self._begin_on(self._connect(), opening)

    def _begin_on(self, connection: Connection, opening: Sequence[str]) -> Row:
        for statement in opening:
            connection.send(statement)
        usual = self._ahead.usual_queries()
        for sql, parameters in usual:
            connection.send(sql, *parameters)
        connection.send(_START)
        *answers, [start] = connection.answers(len(usual) + 1)
        self._ahead.begin(answers)
        return start

    def _open(self) -> Connection:
        assert self._connection, "a transaction comes first"
        return self._connection

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        connection = self._open()
        # A list names particular jobs, so such a query does not come again.
        if not self._write or not self._ahead.note(sql) or list in map(type, parameters):
            return connection.rows(sql, *parameters)
        query = (sql, parameters)
        if (answer := self._ahead.answer(query)) is not None:
            return answer
        followers = self._ahead.followers(query)
        for each, its_parameters in (query, *followers):
            connection.send(each, *its_parameters)
        answer, *others = connection.answers(1 + len(followers))
        self._ahead.keep(followers, others)
        return answer

    def rows_of_each(self, sql: str, parameters: Sequence[Row]) -> list[list[Row]]:
        if len(parameters) < 2:  # which may have been asked ahead
            return [self.rows(sql, *each) for each in parameters]
        connection = self._open()
        for each in parameters:
            connection.send(sql, *each)
        return connection.answers(len(parameters))

    def usual_rows(self, table: str, sql: str, *parameters: object) -> list[Row]:
        answer = self._ahead.usual_answer(table, (sql, parameters)) if self._write else None
        return self.rows(sql, *parameters) if answer is None else answer

    def run(self, sql: str, *parameters: object) -> None:
        self._ahead.note(sql)
        self._open().send(sql, *parameters)

    def _arrays(self, table: str, columns: Sequence[str]) -> str:
        """The SQL that makes rows of these columns from one array parameter each."""
        if table not in self._types:
            self._types[table] = dict(self.rows(_COLUMN_TYPES, table))
        return ", ".join(f"unnest(?::{self._types[table][name]}[]) AS {name}" for name in columns)

    def _run_on_columns(self, sql: str, fixed: Mapping[str, object], rows: Sequence[Row]) -> None:
        columns = list(map(Column, zip(*rows, strict=True)))
        if len(rows) > 1 and sum(map(_size, columns)) > _LARGEST_STATEMENT:
            self._run_on_columns(sql, fixed, rows[: len(rows) // 2])
            self._run_on_columns(sql, fixed, rows[len(rows) // 2 :])
            return
        self.run(sql, *fixed.values(), *columns)
        if len(rows) > 20:
            self._open().flush()

    def insert(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        fixed: Mapping[str, object] | None = None,
        on_conflict: str = "",
    ) -> None:
        if rows:
            fixed = fixed or {}
            if table in _KEYED_BY_GENERATION:
                on_conflict = on_conflict.replace("ON CONFLICT (", "ON CONFLICT (generation, ")
            names = ", ".join((*fixed, *columns))
            values = ", ".join([*("?" for _ in fixed), self._arrays(table, columns)])
            sql = f"INSERT INTO {table} ({names}) SELECT {values} {on_conflict}"
            self._run_on_columns(sql, fixed, rows)

    def update(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        fixed: Mapping[str, object] | None = None,
    ) -> None:
        if rows:
            fixed = fixed or {}
            key = columns[0]
            changes = [f"{name} = ?" for name in fixed] + [f"{n} = new.{n}" for n in columns[1:]]
            self._run_on_columns(
                f"UPDATE {table} SET {', '.join(changes)} "
                f"FROM (SELECT {self._arrays(table, columns)}) AS new "
                # A plain join could be planned as a scan of the table, while that is small.
                f"WHERE {table}.ctid = (SELECT ctid FROM {table} WHERE {key} = new.{key})",
                fixed,
                rows,
            )

    def size(self) -> int:
        with self.reading():
            [(size,)] = self.rows(_SIZE)
        return int(size)

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def _size(column: Column) -> int:
    values = filter(None, column)
    first = next(values, None)
    if not isinstance(first, str | bytes):
        return 0
    return len(first) + sum(map(len, values))
