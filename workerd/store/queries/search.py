"""Search jobs in bounded time, however many are stored.

Indexes that would serve every filter would slow every job. So a search walks the best index there
is, a window of rows at a time, and when its time is spent it hands back a cursor.
"""

import hashlib
import json
import re
import time
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from workerd.core.errors import printable, storable
from workerd.core.job import Error, Job, State, error_pattern
from workerd.core.record import Record, record_of, rfc3339
from workerd.store.db import results, rows
from workerd.store.db.database import Row
from workerd.store.queries.reader import Filter, Reader

TIME_BUDGET = 0.04
_WINDOW, _SLOW_WINDOW = 5000, 250  # the second, if each row's texts are read
_FEW = 50_000
_CLOCK_SLACK = 60  # seq and created_at rise together, unless the clock was set back
_LONGEST_MESSAGE = 500
_BULKY = ("args", "result", "progress")


class Search(Filter, kw_only=True):
    text: str | None = None
    failure: str | None = None  # the key of a FailureGroup


class Listed(Record, kw_only=True):
    """A record with no traceback. `omitted` names the fields that are null for their size."""

    omitted: list[str]


class FailureGroup(Struct, kw_only=True):
    """Failed jobs of one task whose errors differ only in numbers and ids."""

    key: str
    task: str
    kind: str
    message: str  # the newest job's
    jobs: int
    newest: str
    last_failed_at: str | None


class _Brief(Struct):
    kind: str
    message: str


class _Terms(NamedTuple):
    sql: str
    parameters: list[object]


_decode_brief = msgspec.json.Decoder(_Brief).decode
_decode_error = msgspec.json.Decoder(Error).decode


def page(reader: Reader, search: Search, limit: int, cursor: int) -> tuple[list[Listed], int]:
    """Newest first, and the cursor to go on from, or 0 at the end."""
    seqs, cursor = matches(reader, search, limit, cursor)
    fit = {
        name: f"CASE WHEN octet_length({name}) <= {rows.LARGE_ARGS} THEN {name} END"
        for name in _BULKY
    }
    columns = [fit.get(name, name) for name in Job.__struct_fields__]
    sizes = f"size, octet_length(args), {results.SIZE}, octet_length(progress)"
    query = f"SELECT {sizes}, {', '.join(columns)} FROM jobs WHERE seq IN ? ORDER BY seq DESC"
    with reader.db.reading():
        return list(map(_listed, reader.db.rows(query, seqs))), cursor


def _listed(row: Row) -> Listed:
    job = rows.job_of(row[4:])
    sizes = (row[0] or row[1], row[2], row[3])
    record = record_of(job)
    if job.error:
        error = _decode_error(job.error)
        error.message, error.traceback = error.message[:_LONGEST_MESSAGE], None
        record.error = Raw(msgspec.json.encode(error))
    omitted = [
        name for name, size in zip(_BULKY, sizes, strict=True) if size and not getattr(job, name)
    ]
    return Listed(**msgspec.structs.asdict(record), omitted=omitted)


def matches(reader: Reader, search: Search, limit: int, cursor: int) -> tuple[list[int], int]:
    """As `page`, with only the seq of each job."""
    found, cursor = _scan(reader, search, limit, cursor, with_errors=bool(search.failure))
    return [row[0] for row in found], cursor


def ids_of(reader: Reader, seqs: list[int]) -> list[str]:
    with reader.db.reading():
        query = "SELECT id FROM jobs WHERE seq IN ? ORDER BY seq"
        return [id for (id,) in reader.db.rows(query, seqs)]


def failures(reader: Reader, search: Search, cursor: int) -> tuple[list[FailureGroup], int]:
    """The groups among as many of the newest failed jobs as there is time for, largest first."""
    failed = msgspec.structs.replace(search, state=State.FAILED)
    found, cursor = _scan(reader, failed, _FEW, cursor, with_errors=True)
    groups: dict[str, FailureGroup] = {}
    for _, key, error, task, id, finished_at in found:
        if key not in groups:
            groups[key] = FailureGroup(
                key=key,
                task=task,
                kind=error.kind,
                message=error.message[:_LONGEST_MESSAGE],
                jobs=0,
                newest=id,
                last_failed_at=rfc3339(finished_at),
            )
        groups[key].jobs += 1
    return sorted(groups.values(), key=lambda group: -group.jobs), cursor


def _keyed(seq: int, text: str, task: str, id: str, finished_at: float | None) -> Row:
    error = _decode_brief(text)
    pattern = error_pattern(error.kind, error.message)
    key = hashlib.sha256(f"{task}\n{error.kind}\n{pattern}".encode()).hexdigest()[:16]
    return seq, key, error, task, id, finished_at


def _scan(
    reader: Reader, search: Search, limit: int, cursor: int, with_errors: bool
) -> tuple[list[Row], int]:
    deadline, db = time.monotonic() + TIME_BUDGET, reader.db
    most = reader.count(Filter(state=search.state, queue=search.queue))
    width = _SLOW_WINDOW if with_errors or search.text else _WINDOW
    columns = "seq, error, task, id, finished_at" if with_errors else "seq"
    found: list[Row] = []
    walk, test = _plan(search, few=most <= _FEW)
    top = cursor or 1 << 62
    with db.reading():
        while len(found) < most:
            below = f"FROM jobs WHERE {walk.sql} AND seq < ?"
            query = f"SELECT seq, created_at {below} ORDER BY seq DESC LIMIT 1 OFFSET ?"
            [(floor, created_at)] = db.rows(query, *walk.parameters, top, width) or [(0, 0)]
            wanted = width + 1 if with_errors else limit + 1 - len(found)
            more = db.rows(
                f"SELECT {columns} {below} AND seq >= ? AND {test.sql} ORDER BY seq DESC LIMIT ?",
                *(*walk.parameters, top, floor, *test.parameters, wanted),
            )
            if with_errors:
                keyed = (_keyed(*row) for row in more if row[1])
                more = [row for row in keyed if search.failure in (None, row[1])]
            found += more
            if len(found) > limit:
                return found[:limit], found[limit - 1][0]
            if not floor or created_at < (search.since or 0) - _CLOCK_SLACK:
                break
            top = floor
            if time.monotonic() > deadline and len(found) < most:
                return found, top
    return found, 0


def _plan(search: Search, few: bool) -> tuple[_Terms, _Terms]:
    """The terms that an index serves, and the others, written so that no second index is tried."""
    walk = _Terms("1 = 1", [])
    tests: dict[str, object] = {
        "state = ?": search.state and str(search.state),
        "task || '' = ?": search.task and printable(search.task),
        "queue = ?": search.queue and printable(search.queue),
        "tenant = ?": search.tenant and storable(search.tenant),
        "created_at >= ?": search.since,
    }
    if search.parent:
        walk = _Terms("parent = (SELECT seq FROM jobs WHERE id = ?)", [printable(search.parent)])
    elif search.state and search.state not in rows.COMMON_STATES and (few or not search.task):
        walk = _Terms(rows.state_term(search.state), [])
    elif search.task:
        walk = _Terms("task = ?", [printable(search.task)])
    tests = {term: value for term, value in tests.items() if value is not None}
    terms, parameters = ["1 = 1", *tests], list(tests.values())
    if search.text:
        likes = [
            (f"lower({column}) LIKE lower(?) ESCAPE '!'", pattern)
            for column in ("id", "args", "error")
            for pattern in _patterns(search.text)
        ]
        terms.append(f"({' OR '.join(term for term, _ in likes)})")
        parameters += [pattern for _, pattern in likes]
    return walk, _Terms(" AND ".join(terms), parameters)


def _patterns(text: str) -> list[str]:
    """Arguments are kept as they were sent, and encoders differ in what they escape."""
    escaped = json.dumps(text)[1:-1]
    spellings = (text, json.dumps(text, ensure_ascii=False)[1:-1], escaped)
    unique = dict.fromkeys(map(printable, (*spellings, escaped.replace("/", "\\/"))))
    return ["%" + re.sub("[!%_]", r"!\g<0>", each) + "%" for each in unique]
