"""Copy a SQLite store into PostgreSQL, in one transaction: an interrupted copy leaves nothing."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import accumulate

from msgspec.json import encode

from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError
from workerd.store.cluster import leases
from workerd.store.db.database import Database, Row
from workerd.store.db.rows import decode_notes
from workerd.store.jobs import outcomes
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.transaction import Transaction

_CHUNK_ROWS = 5000
_CHUNK_BYTES = 8 << 20
_ANALYZE = "ANALYZE jobs, attempts, payloads, edges, replies, steps, signals, line_rows"
_OF_ANOTHER_SPOOL = f"""
    SELECT seq, notes FROM jobs WHERE seq > ? AND readable_json(notes) ->> 'home' <> ?
    ORDER BY seq LIMIT {_CHUNK_ROWS}
"""


def transfer(
    source: Database,
    target: Database,
    catalog: Catalog,
    host_id: str,
    advance: Callable[[int, int], object],
) -> int:
    """Returns how many jobs there were. `host_id` is the spool's, or empty if it has none yet."""
    source.run("PRAGMA wal_checkpoint(TRUNCATE)")  # so that the one file is the whole store
    with source.reading(), target.writing() as now:
        names = source.rows("SELECT name FROM sqlite_schema WHERE type = 'table'")
        sizes = {name: source.rows(f"SELECT count(*) FROM {name}")[0][0] for (name,) in names}
        fingerprint = _fingerprint(source)
        if not target.rows("SELECT 1 FROM origins WHERE fingerprint = ?", fingerprint):
            _check_unused(target, now)
            done = 0
            for table in sizes:
                target.run(f"DELETE FROM {table}")
                for columns, rows in _chunks(source, table):
                    target.insert(table, columns, rows)
                    done += len(rows)
                    advance(done, sum(sizes.values()))
                if target.rows(f"SELECT count(*) FROM {table}") != [(sizes[table],)]:
                    raise WorkerdError(f"the table {table} did not arrive whole")
            target.run("DELETE FROM outlines")
            target.run("INSERT INTO origins VALUES (?)", fingerprint)
            _adopt(Transaction(target, catalog, now), host_id)
            target.run(_ANALYZE)
    return int(sizes["jobs"])


def _fingerprint(source: Database) -> str:
    """Any use of a store changes one of these."""
    tables = ("counter", "counts", "hosts", "queues", "schedules")
    contents = [source.rows(f"SELECT * FROM {table} ORDER BY rowid") for table in tables]
    return hashlib.sha256(repr(contents).encode()).hexdigest()


def _check_unused(target: Database, now: float) -> None:
    if target.rows("SELECT 1 FROM jobs LIMIT 1"):
        raise WorkerdError(
            f"{target.name} already has jobs, and two stores cannot be merged; let this host "
            "finish its jobs on SQLite, then move its jobs.db away"
        )
    if leases.any_running(target, now):
        raise WorkerdError(f"a daemon is using {target.name}; stop it first")


def _chunks(source: Database, table: str) -> Iterator[tuple[list[str], list[Row]]]:
    columns = [name for (name,) in source.rows("SELECT name FROM pragma_table_info(?)", table)]
    size = " + ".join(f"coalesce(octet_length({name}), 0)" for name in columns)
    ahead = f"SELECT rowid, {size} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {_CHUNK_ROWS}"
    after = -(1 << 63)
    while sizes := source.rows(ahead, after):
        fitting = sum(total <= _CHUNK_BYTES for total in accumulate(each for _, each in sizes))
        last = sizes[max(fitting, 1) - 1][0]
        between = f"SELECT * FROM {table} WHERE rowid > ? AND rowid <= ?"
        yield columns, source.rows(between, after, last)
        after = last


def _adopt(tx: Transaction, host_id: str) -> None:
    """The one daemon that a SQLite store has is down, and every reply is owed to its spool."""
    for host in tx.hosts.by_id.values():
        outcomes.recover(tx, host)
    settle(tx)
    tx.close()
    if host_id:
        tx.db.run("UPDATE replies SET home = ?", host_id)
        _address_replies(tx.db, host_id)


def _address_replies(db: Database, host_id: str) -> None:
    """Jobs name the spool that they came through, which may have been replaced since."""
    after = 0
    while found := db.rows(_OF_ANOTHER_SPOOL, after, host_id):
        changed = []
        for seq, text in found:
            notes = decode_notes(text)
            notes.host_id = host_id
            changed.append((seq, encode(notes).decode()))
        db.update("jobs", ("seq", "notes"), changed)
        after = found[-1][0]
