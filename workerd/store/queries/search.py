"""Search jobs in bounded time, however many are stored.

Indexes that would serve every filter would slow every job. So a search walks the best index there
is, a window of rows at a time, and when its time is spent it hands back a cursor.
"""

import hashlib
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from workerd.core.error_pattern import error_pattern
from workerd.core.errors import printable, storable
from workerd.core.job import Error, Job, State
from workerd.core.record import Record, record_of, rfc3339
from workerd.store.db import results, rows
from workerd.store.db.database import Row
from workerd.store.queries.reader import IS_LISTED, Filter, Reader
from workerd.store.queries.text_search import TextSearch

TIME_BUDGET = 0.04
MOST_SEARCHED = 1_000_000  # characters of one job's arguments
_WINDOW = 5000
_SLOW_WINDOW = 250  # if each row's texts are read
_FEW = 50_000
_CLOCK_SLACK = 60  # seq and created_at rise together, unless the clock was set back
_LONGEST_MESSAGE = 500
_BULKY = ("args", "result", "progress")
# Arguments that are too large to read a window of them are null, and are fetched one by one.
_ARGS = """
    CASE WHEN size <= 16000 THEN (SELECT args FROM payloads WHERE payloads.seq = jobs.seq)
    ELSE args END
"""
_LARGE_ARGS = f"SELECT substr(args, 1, {MOST_SEARCHED}) FROM payloads WHERE seq = ?"
# These spare Python most rows. Large arguments lie apart, and a colour may split a word.
_HAS_CLUE = "lower(id || task || coalesce(args, '') || coalesce(error, '')) LIKE lower(?)"
_UNCLEAR = "size IS NOT NULL OR error LIKE '%u001b%'"
# A job that runs again still has the error of its last attempt, which is not shown.
_ERROR = "CASE WHEN state <> 'running' THEN error END"


class Search(Filter, kw_only=True):
    text: str | None = None
    failure: str | None = None  # the key of a FailureGroup


class Listed(Record, kw_only=True):
    """A record with no traceback. `omitted` names the fields that are null for their size."""

    omitted: list[str]


class FailureGroup(Struct, kw_only=True):
    """Failed jobs of one task with one cause. `newest` failed last, with `message`.

    `pattern` is what all of their messages say, and `varies` whether those differ at all.
    """

    key: str
    task: str
    kind: str
    pattern: str
    varies: bool = False
    message: str
    jobs: int
    newest: str
    last_failed_at: str | None


class _Brief(Struct):
    kind: str
    message: str


class _Texts(NamedTuple):
    """What is read of a job if SQL alone cannot tell whether it matches."""

    seq: int
    id: str
    task: str
    finished_at: float | None
    error: str | None
    size: int | None
    args: str | None


class _Terms(NamedTuple):
    sql: str
    parameters: list[object]


_decode_brief = msgspec.json.Decoder(_Brief).decode
_decode_error = msgspec.json.Decoder(Error).decode


class Scan:
    """One stretch of a search, newest first. Afterwards `cursor` goes on, or is 0 at the end."""

    def __init__(self, reader: Reader, search: Search, cursor: int = 0) -> None:
        self._reader = reader
        self._search = search
        self._text = TextSearch(search.text) if search.text else None
        with reader.db.reading():
            [(last,)] = reader.db.rows("SELECT last FROM counter")
        self.as_of: int = last + 1  # as a cursor, it leaves out every job that is made from now on
        self.cursor = cursor or self.as_of
        self.partly_searched = 0  # jobs passed over, of whose arguments only the start was read

    def seqs(self, limit: int) -> list[int]:
        with_texts = bool(self._search.text or self._search.failure)
        return [row[0] for row in self._find(limit, with_texts)]

    def page(self, limit: int) -> list[Listed]:
        seqs = self.seqs(limit)
        fit = {
            name: f"CASE WHEN octet_length({name}) <= {rows.LARGE_ARGS} THEN {name} END"
            for name in _BULKY
        }
        columns = [fit.get(name, name) for name in Job.__struct_fields__]
        sizes = f"size, octet_length(args), {results.SIZE}, octet_length(progress)"
        query = f"SELECT {sizes}, {', '.join(columns)} FROM jobs WHERE seq IN ? ORDER BY seq DESC"
        with self._reader.db.reading():
            return list(map(_listed, self._reader.db.rows(query, seqs)))

    def groups(self) -> list[FailureGroup]:
        """Among as many of the matches as there is time for, largest first."""
        failed = [job for job in self._find(_FEW, with_texts=True) if job.error]
        groups: dict[str, FailureGroup] = {}
        for job in sorted(failed, key=lambda job: job.finished_at or 0, reverse=True):
            error = _decode_brief(job.error)
            key = _key_of(job.task, error)
            message = error.message[:_LONGEST_MESSAGE]
            if key not in groups:
                groups[key] = FailureGroup(
                    key=key,
                    task=job.task,
                    kind=error.kind,
                    pattern=error_pattern(error.kind, error.message),
                    message=message,
                    jobs=0,
                    newest=job.id,
                    last_failed_at=rfc3339(job.finished_at),
                )
            groups[key].jobs += 1
            groups[key].varies |= message != groups[key].message
        return sorted(groups.values(), key=lambda group: -group.jobs)

    def _find(self, limit: int, with_texts: bool) -> list[Row]:
        deadline = time.monotonic() + TIME_BUDGET
        found: list[Row] = []
        with self._reader.db.reading():
            most = self._reader.most(self._search)
            for reached, row in self._walk(most, limit, with_texts):
                if row and (not with_texts or self._matches(row)):
                    if len(found) == limit:
                        return found
                    found.append(row)
                self.cursor = reached
                if not row and len(found) >= most:
                    break
                took_a_query = not row or (self._text and row.args is None)
                if took_a_query and time.monotonic() > deadline:
                    return found
        self.cursor = 0
        return found

    def _walk(self, most: int, limit: int, with_texts: bool) -> Iterator[tuple[int, Row | None]]:
        """Each row that SQL lets pass, with its seq; and None, with the end of each window."""
        db = self._reader.db
        walk, test = _plan(self._search, self._text, few=most <= _FEW)
        columns = "seq"
        if with_texts:
            columns += f", id, task, finished_at, {_ERROR}, size, {_ARGS if self._text else 'NULL'}"
        width = _SLOW_WINDOW if with_texts else _WINDOW
        wanted = width + 1 if with_texts else limit + 1
        below = f"FROM jobs WHERE {walk.sql} AND seq < ?"
        end_of_window = f"SELECT seq, created_at {below} ORDER BY seq DESC LIMIT 1 OFFSET ?"
        window = f"SELECT {columns} {below} AND seq >= ? AND {test.sql} ORDER BY seq DESC LIMIT ?"
        top = self.cursor
        while most:
            [(floor, created_at)] = db.rows(end_of_window, *walk.parameters, top, width) or [(0, 0)]
            for row in db.rows(window, *walk.parameters, top, floor, *test.parameters, wanted):
                yield row[0], _Texts._make(row) if with_texts else row
            if not floor or created_at < (self._search.since or 0) - _CLOCK_SLACK:
                return
            yield floor, None
            top = floor

    def _matches(self, job: _Texts) -> bool:
        group = self._search.failure
        if not (group or self._text):
            return True
        error = _decode_brief(job.error) if job.error else None
        if group and not (error and _key_of(job.task, error) == group):
            return False
        if not self._text:
            return True
        shown = (job.id, job.task, error.message if error else "")
        if any(map(self._text.is_in, shown)):
            return True
        args = job.args or self._reader.db.rows(_LARGE_ARGS, job.seq)[0][0]
        if self._text.is_in_json(args):
            return True
        if job.size and job.size > MOST_SEARCHED:
            self.partly_searched += 1
        return False


def failures(reader: Reader, search: Search, cursor: int = 0) -> Scan:
    return Scan(reader, msgspec.structs.replace(search, state=State.FAILED), cursor)


def _key_of(task: str, error: _Brief) -> str:
    cause = f"{task}\n{error.kind}\n{error_pattern(error.kind, error.message)}"
    return hashlib.sha256(cause.encode()).hexdigest()[:16]


def _listed(row: Row) -> Listed:
    large_args, small_args, result, progress, *columns = row
    job = rows.job_of(columns)
    sizes = (large_args or small_args, result, progress)
    record = record_of(job)
    if job.error:
        error = _decode_error(job.error)
        error.message = error.message[:_LONGEST_MESSAGE]
        error.traceback = None
        record.error = Raw(msgspec.json.encode(error))
    omitted = [
        name for name, size in zip(_BULKY, sizes, strict=True) if size and not getattr(job, name)
    ]
    return Listed(**msgspec.structs.asdict(record), omitted=omitted)


def _plan(search: Search, text: TextSearch | None, few: bool) -> tuple[_Terms, _Terms]:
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
    terms = ["1 = 1" if search.takes_unlisted else IS_LISTED, *tests]
    parameters = list(tests.values())
    if text:
        terms.append(f"({' OR '.join([_UNCLEAR, *(_HAS_CLUE for _ in text.clues)])})")
        parameters += [f"%{clue}%" for clue in text.clues]
    return walk, _Terms(" AND ".join(terms), parameters)
