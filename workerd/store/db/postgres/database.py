"""The `Database` interface on PostgreSQL. Hosts take turns to write, under one advisory lock.

Locks and settings last for one transaction only, so a pooler may stand in between.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence

from workerd.core.errors import StoreError
from workerd.store.db import schema
from workerd.store.db.database import Row
from workerd.store.db.postgres.address import name_of, settings_of
from workerd.store.db.postgres.connection import Connection
from workerd.store.db.postgres.names import LOCK, NOW
from workerd.store.db.postgres.parameters import Column
from workerd.store.db.postgres.schema import statements_from

LONGEST_TURN = 300  # seconds; a frozen holder of the lock is evicted much sooner: see `leases`
_LARGEST_STATEMENT = 200_000_000  # characters; a message may have 1 GB
_MOST_USUAL = 12
_TARGET = re.compile(r"\s*(?:INSERT INTO|UPDATE|DELETE FROM) (\w+)")
Query = tuple[str, tuple[object, ...]]


def _setting(**values: object) -> str:
    each = (f"set_config('{name}', '{value}', true)" for name, value in values.items())
    return f"SELECT {', '.join(each)}"


_READING = _setting(search_path="workerd", jit="off", idle_in_transaction_session_timeout="60s")
# Every statement of a writer has an index made for it. A plan that is made while a table is small
# must go on using that index when the table has grown, with or without statistics.
_WRITING = _setting(
    search_path="workerd",
    jit="off",
    plan_cache_mode="force_generic_plan",
    enable_seqscan="off",
    enable_bitmapscan="off",
    enable_hashjoin="off",
    enable_mergejoin="off",
    enable_sort="off",
    max_parallel_workers_per_gather=0,
    statement_timeout=0,
    lock_timeout=0,
    idle_in_transaction_session_timeout=f"{LONGEST_TURN}s",
) + (
    ", CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_COLUMN_TYPES = (
    "SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute "
    "WHERE attrelid = to_regclass(?) AND attnum > 0"
)


class Postgres:
    shared = True

    def __init__(self, url: str, *, write: bool, create: bool = True) -> None:
        """It connects at its first transaction, and again after a failure."""
        self._settings, self._write, self._create = settings_of(url), write, create
        self.name = name_of(self._settings)
        self._connection: Connection | None = None
        self._label = ""
        self._writing_since: float | None = None
        # Each wait for the server costs the writer far more than a small query does.
        self._usual: dict[Query, str] = {}  # each with the table that it reads
        self._ahead: dict[Query, list[Row]] = {}
        self._types: dict[str, dict[str, str]] = {}

    def _connect(self) -> Connection:
        self._label = f"workerd {os.urandom(6).hex()}"
        patience = LONGEST_TURN if self._write else 30
        self._connection = Connection(self._settings, self._label, patience, self._write)
        try:
            self._migrate(self._connection)
        except BaseException:
            self.close()
            raise
        return self._connection

    def _migrate(self, connection: Connection) -> None:
        version = format_of(connection)
        if not schema.steps_from(version, self.name):
            return
        if not version and not self._create:
            raise StoreError(f"{self.name} has lost its schema workerd; restore it, or restart")
        if version and not self._write:
            raise StoreError(f"{self.name} has an older format; start the daemon to migrate it")
        connection.send("BEGIN ISOLATION LEVEL READ COMMITTED")
        connection.send(_READING)
        connection.send(f"SELECT pg_advisory_xact_lock({LOCK})")
        # A role that was given the schema may lack the right to make one.
        if not connection.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'workerd'"):
            connection.send("CREATE SCHEMA workerd")
        for statement in statements_from(format_of(connection), self.name):
            connection.send(statement)
        connection.rows("COMMIT")

    @property
    def writer(self) -> str:
        """The label under which it holds the lock, unless it has been at it for too long."""
        since = self._writing_since
        return "" if since and time.monotonic() - since > LONGEST_TURN else self._label

    @contextlib.contextmanager
    def writing(self) -> Iterator[float]:
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
        try:
            with self._transaction(begin, _WRITING, f"SELECT pg_advisory_xact_lock({LOCK})") as now:
                self._writing_since = time.monotonic()
                yield now
        finally:
            self._writing_since = None

    def reading(self) -> contextlib.AbstractContextManager[float]:
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", _READING)

    @contextlib.contextmanager
    def _transaction(self, *opening: str) -> Iterator[float]:
        connection = self._connection
        try:
            start = (
                self._begin(connection, opening) if connection and not connection.closed else None
            )
        except StoreError:  # the server may have restarted while the connection was idle
            start = None
        if not connection or not start:
            connection = self._connect()
            start = self._begin(connection, opening)
        now, version = start
        try:
            schema.steps_from(version, self.name)
            yield now
            connection.rows("COMMIT")
        except BaseException:
            connection.close()
            raise

    def _begin(self, connection: Connection, opening: Sequence[str]) -> Row:
        for statement in opening:
            connection.send(statement)
        for sql, parameters in self._usual:
            connection.send(sql, *parameters)
        connection.send(f"SELECT {NOW}, version FROM format")
        *answers, [start] = connection.answers(len(self._usual) + 1)
        self._ahead = dict(zip(self._usual, answers, strict=True))
        return start

    def _open(self) -> Connection:
        assert self._connection, "a transaction comes first"
        return self._connection

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        self._drop_outdated(sql)
        return self._open().rows(sql, *parameters)

    def usual_rows(self, table: str, sql: str, *parameters: object) -> list[Row]:
        query = (sql, parameters)
        if self._write and len(self._usual) < _MOST_USUAL:
            self._usual[query] = table
        return self._ahead[query] if query in self._ahead else self.rows(sql, *parameters)

    def _drop_outdated(self, sql: str) -> None:
        if self._ahead and not sql.startswith("SELECT"):
            written = _TARGET.match(sql)
            for query in list(self._ahead):
                if not written or written[1] == self._usual[query]:
                    del self._ahead[query]

    def run(self, sql: str, *parameters: object) -> None:
        self._drop_outdated(sql)
        self._open().send(sql, *parameters)

    def _arrays(self, table: str, columns: Sequence[str]) -> str:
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
            names, values = ", ".join((*fixed, *columns)), self._arrays(table, columns)
            sql = f"INSERT INTO {table} ({names}) SELECT {'?, ' * len(fixed)}{values} {on_conflict}"
            self._run_on_columns(sql, fixed, rows)

    def update(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        fixed: Mapping[str, object] | None = None,
    ) -> None:
        if rows:
            fixed, key = fixed or {}, columns[0]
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
            [(size,)] = self.rows(
                "SELECT sum(pg_total_relation_size(oid)) FROM pg_class "
                "WHERE relnamespace = 'workerd'::regnamespace AND relkind = 'r'"
            )
        return int(size)

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def format_of(connection: Connection) -> int:
    """The format's version; 0 before the tables are made."""
    found = connection.rows(
        "SELECT 1 FROM pg_tables WHERE schemaname = 'workerd' AND tablename = 'format'"
    )
    return int(connection.rows("SELECT version FROM workerd.format")[0][0]) if found else 0


def _size(column: Column) -> int:
    values = filter(None, column)
    first = next(values, None)
    return len(first) + sum(map(len, values)) if isinstance(first, str | bytes) else 0
