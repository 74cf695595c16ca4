"""The embedded store: SQLite in WAL mode, synced at every commit."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import apsw
from msgspec.json import encode

from workerd.core.errors import StoreError, StoreFull, Unstorable
from workerd.linux.files import sync_folder
from workerd.store.db import reserve, schema
from workerd.store.db.database import IfOlder, Row

IN_MEMORY = ":memory:"  # in place of a path: an empty store that lasts until it is closed
_APPLICATION_ID = int.from_bytes(b"wrkd")
_ROWS_A_STATEMENT = (128, 16, 1)  # few shapes, so that each stays prepared
_ROOM_TO_WORK = 2 << 20  # beyond the reserve, for a store to take new jobs again
_SIZE_AND_REUSABLE = (
    "SELECT page_count * page_size, freelist_count * page_size "
    "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
_DAMAGE = (apsw.CorruptError, apsw.NotADBError)
_REFUSALS = (apsw.ConstraintError, apsw.MismatchError, apsw.TooBigError)
# A store is opened anew after every error. By path, what the next connection must know:
_damaged: dict[str, tuple[tuple[int, int], str]] = {}  # the file as it was found, and the message
_full: set[str] = set()


class Sqlite:
    shared = False
    is_postgres = False

    def __init__(
        self, path: str, *, write: bool, create: bool = True, if_older: IfOlder | None = None
    ) -> None:
        self.name = path
        self._write = write
        self._files: list[tuple[str, int]] = []  # a writer's, with their inodes
        self._failed = False
        self._reserve = reserve.Reserve(path)
        self.short_of_space = False
        if path == IN_MEMORY:
            self._connection = _empty_in_memory()
            return
        try:
            try:
                os.stat(path)
            except FileNotFoundError:
                if not create:
                    raise
                if write:
                    _create(path)
                else:  # nothing has run yet
                    self._connection = _empty_in_memory()
                    return
            self._open(write, if_older or IfOlder.usual(write))
        except OSError as error:
            raise StoreError(f"{path} cannot be opened: {error.strerror}") from None
        except apsw.Error as error:
            raise self._failure(error) from None

    def _open(self, write: bool, if_older: IfOlder) -> None:
        if write and self.name in _damaged and _damaged[self.name][0] == _version_of(self.name):
            raise StoreError(_damaged[self.name][1])
        if not os.path.getsize(self.name):
            raise self._failure(apsw.NotADBError("the file is empty"))
        self._connection = connection = apsw.Connection(
            self.name, flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=200
        )
        connection.set_busy_timeout(1000)
        # Closing must not fold the log into a damaged store. This also leaves the -shm file,
        # without which nobody could open the store on a full disk.
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        if connection.pragma("application_id") != _APPLICATION_ID:
            raise self._failure(apsw.NotADBError("it is not a workerd store"))
        version = connection.pragma("user_version")
        outdated = schema.steps_from(version, self.name)
        if outdated and if_older is IfOlder.REFUSE:
            raise StoreError(
                f"{self.name} has an older format, which the daemon migrates when it starts; "
                "restart the daemon, or start it if it is down"
            )
        if not write:
            connection.pragma("query_only", True)
            return
        # Or each new value for a `LIMIT ?` would make SQLite plan its statement again.
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        connection.execute(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -8000;"
            "PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864;"
            "PRAGMA temp_store = MEMORY; SELECT max(seq) FROM jobs"
        ).fetchall()
        if outdated and if_older is IfOlder.MIGRATE:
            _migrate(connection, version, self.name)
        if self.name in _full:  # lets the log start over, in the space that it has
            _full.discard(self.name)
            self.short_of_space = True
            self._reserve.release()
            self._fold_log("PASSIVE")
        self._files = [(file, _status(file)[0]) for file in (self.name, f"{self.name}-wal")]

    def _fold_log(self, mode: str) -> None:
        with contextlib.suppress(apsw.Error):
            self._connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def _keep_reserve(self, store_size: int, log_size: int) -> None:
        at_most = reserve.size_for(store_size, 0, log_size)
        if not self.short_of_space and self._reserve.grow_to(at_most):
            return
        self._reserve.release()
        self._fold_log("TRUNCATE")
        [(size, reusable)] = self._execute(_SIZE_AND_REUSABLE, ())
        wanted = reserve.size_for(size - reusable, reusable, _status(f"{self.name}-wal")[1])
        self.short_of_space = not self._reserve.grow_to(wanted + _ROOM_TO_WORK)
        self._reserve.take_what_is_left(wanted + _ROOM_TO_WORK if self.short_of_space else wanted)

    def _check_files(self) -> list[int]:
        """Returns their sizes. SQLite goes on writing to a deleted file, and that would be lost."""
        sizes = []
        for file, expected in self._files:
            inode, size = _status(file)
            sizes.append(size)
            if inode != expected:
                self._failed, self._files = True, []
                if file != self.name:
                    self._fold_log("FULL")
                raise StoreError(f"{file} was deleted or replaced while the daemon ran")
        return sizes

    def _failure(self, error: apsw.Error) -> StoreError:
        if isinstance(error, _REFUSALS):
            return Unstorable(f"{self.name}: {error}")
        self._failed = True
        if isinstance(error, apsw.FullError):
            _full.add(self.name)
            return StoreFull(f"{self.name}: {error}")
        if isinstance(error, _DAMAGE):
            message = (
                f"{self.name} is damaged ({error}) and was left untouched; restore a backup, "
                "or move it and its -wal and -shm files away to start empty"
            )
            if self._write:
                with contextlib.suppress(OSError):
                    _damaged[self.name] = (_version_of(self.name), message)
            return StoreError(message)
        return StoreError(f"{self.name}: {error}")

    def writing(self) -> contextlib.AbstractContextManager[float]:
        if self.short_of_space:
            self._reserve.release()
        return self._transaction("BEGIN IMMEDIATE")

    def reading(self) -> contextlib.AbstractContextManager[float]:
        return self._transaction("BEGIN")

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[float]:
        self._execute(begin, ())
        try:
            yield time.time()
            self._execute("COMMIT", ())
            if sizes := self._check_files():
                self._keep_reserve(*sizes)
        finally:
            if self._connection.in_transaction:
                self._execute("ROLLBACK", ())

    def _execute(self, sql: str, parameters: Sequence[Any]) -> list[Row]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except apsw.Error as error:
            raise self._failure(error) from None

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        if "IN ?" in sql:
            sql = sql.replace("IN ?", "IN (SELECT value FROM json_each(?))")
            parameters = tuple(encode(p).decode() if isinstance(p, list) else p for p in parameters)
        return self._execute(sql, parameters)

    def rows_of_each(self, sql: str, parameters: Sequence[Row]) -> list[list[Row]]:
        return [self._execute(sql, each) for each in parameters]

    def usual_rows(self, table: str, sql: str, *parameters: object) -> list[Row]:
        return self._execute(sql, parameters)

    def run(self, sql: str, *parameters: object) -> None:
        self.rows(sql, *parameters)

    def insert(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        fixed: Mapping[str, object] | None = None,
        on_conflict: str = "",
    ) -> None:
        fixed = fixed or {}
        sql = partial(_insert_sql, table, (*columns,), (*fixed,), on_conflict)
        self._run_in_groups(sql, fixed, rows)

    def update(
        self,
        table: str,
        columns: Sequence[str],
        rows: Sequence[Row],
        fixed: Mapping[str, object] | None = None,
    ) -> None:
        fixed = fixed or {}
        self._run_in_groups(partial(_update_sql, table, (*columns,), (*fixed,)), fixed, rows)

    def _run_in_groups(
        self, sql_for: Callable[[int], str], fixed: Mapping[str, object], rows: Sequence[Row]
    ) -> None:
        start = 0
        for count in _ROWS_A_STATEMENT:
            while len(rows) - start >= count:
                values = chain(fixed.values(), *rows[start : start + count])
                self._execute(sql_for(count), tuple(values))
                start += count

    def size(self) -> int:
        files = (self.name, f"{self.name}-wal")
        return sum(os.path.getsize(file) for file in files if os.path.exists(file))

    def copy_to(self, path: str, on_step: Callable[[int, int], object]) -> None:
        """Copy one moment of the store into an empty file. `on_step` gets pages done, and all."""
        try:
            with contextlib.closing(apsw.Connection(path)) as copy:
                copy.pragma("journal_mode", "off")
                with self.reading():
                    self.rows("SELECT last FROM counter")  # later commits then restart nothing
                    with copy.backup("main", self._connection, "main") as backup:
                        while not backup.done:
                            backup.step(4096)
                            on_step(backup.page_count - backup.remaining, backup.page_count)
                verdict = copy.execute("PRAGMA quick_check(1)").fetchall()[0][0]
        except _DAMAGE as error:
            raise self._failure(error) from None
        except apsw.Error as error:
            raise StoreError(f"{self.name} cannot be copied: {error}") from None
        if verdict != "ok":
            raise self._failure(apsw.CorruptError(" ".join(str(verdict).split())))

    def close(self) -> None:
        if self._files and not self._failed:  # an old log would spoil a backup put in its place
            self._fold_log("TRUNCATE")
        with contextlib.suppress(apsw.Error):
            self._connection.close()


def _status(path: str) -> tuple[int, int]:
    """Its inode and its size."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return 0, 0
    return status.st_ino, status.st_size


def _version_of(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns


@lru_cache(200)
def _insert_sql(
    table: str, columns: tuple[str, ...], fixed: tuple[str, ...], on_conflict: str, count: int
) -> str:
    numbers = iter(range(len(fixed) + 1, 1 << 16))
    shared = [f"?{number + 1}" for number in range(len(fixed))]
    rows = (",".join(shared + [f"?{next(numbers)}" for _ in columns]) for _ in range(count))
    # OR ROLLBACK spares SQLite a statement journal; any error ends the transaction anyway.
    names = ",".join(fixed + columns)
    return f"INSERT OR ROLLBACK INTO {table} ({names}) VALUES ({'),('.join(rows)}) {on_conflict}"


@lru_cache(200)
def _update_sql(table: str, columns: tuple[str, ...], fixed: tuple[str, ...], count: int) -> str:
    settings = [f"{name} = ?" for name in fixed]
    settings += [f"{name} = column{number}" for number, name in enumerate(columns[1:], 2)]
    rows = ",".join([f"({','.join('?' * len(columns))})"] * count)
    return (
        f"UPDATE OR ROLLBACK {table} SET {', '.join(settings)} "
        f"FROM (VALUES {rows}) WHERE {columns[0]} = column1"
    )


def _empty_in_memory() -> apsw.Connection:
    connection = apsw.Connection(IN_MEMORY)
    _migrate(connection, 0, IN_MEMORY)
    return connection


def _create(path: str) -> None:
    """A store appears whole or not at all, so an empty file can only be a damaged one."""
    if os.path.exists(f"{path}-wal") and os.path.getsize(f"{path}-wal"):
        raise StoreError(
            f"{path} is missing but its -wal file is there; restore it, or remove that"
        )
    draft = f"{path}.new"
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    connection = apsw.Connection(draft)
    connection.pragma("journal_mode", "memory")
    _migrate(connection, 0, path)
    connection.pragma("journal_mode", "wal")
    connection.close()
    os.rename(draft, path)
    sync_folder(os.path.dirname(path))


def _migrate(connection: apsw.Connection, version: int, name: str) -> None:
    with connection:
        for step in schema.steps_from(version, name):
            connection.execute(step.replace("{key}", "INTEGER PRIMARY KEY"))
        connection.pragma("application_id", _APPLICATION_ID)
        connection.pragma("user_version", schema.VERSION)
