"""Large results, which lie apart from their jobs, in parts, under a key.

So loading a job costs little, a parent's result grows over many transactions, and jobs that were
merged share one copy.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Raw, Struct
from msgspec.json import encode

from workerd.core.job import Job
from workerd.core.record import Record, record_of
from workerd.store.db import rows
from workerd.store.db.database import ONE_LOOKUP, Database

LARGE = 16_000
SIZE = "coalesce(result_size, octet_length(result), 0)"  # in SQL, of a job's result
_PART = 1 << 20
_PARTS = "SELECT result_key, start, data FROM results WHERE result_key IN ?"
_BY_ID = "SELECT id, result, result_key, notes, dropped_by, sender FROM jobs WHERE id IN ?"


class Stored(Struct, gc=False):
    """Where a job's result is, and whose it is."""

    result: str | None
    result_key: int | None
    notes: str | None
    dropped_by: int | None
    sender: str | None


class Missing(NamedTuple):
    """A job that succeeded, and why its result was not kept."""

    id: str
    reason: str


_DROP_UNUSED = (
    "DELETE FROM results WHERE result_key IN ? AND NOT EXISTS "
    f"(SELECT 1 FROM jobs WHERE jobs.result_key = results.result_key {ONE_LOOKUP})"
)


def append(db: Database, key: int, start: int, data: bytes | bytearray) -> None:
    """`start` is the number of bytes that the key has so far."""
    for offset in range(0, len(data), _PART):
        part = (key, start + offset, bytes(data[offset : offset + _PART]))
        db.insert("results", ("result_key", "start", "data"), [part])


def drop_unused(db: Database, keys: list[int]) -> None:
    """For keys that some job has just given up."""
    if keys:
        db.run(_DROP_UNUSED, keys)


def records_of(db: Database, jobs: list[Job]) -> list[Record]:
    """Whole records: with the arguments and the results that are stored apart."""
    large = [job.seq for job in jobs if job.args is None]
    payloads = rows.payloads_of(db, large) if large else {}
    found = _read(db, [job.result_key for job in jobs if job.result_key and job.result_size])
    records = list(map(record_of, jobs))
    for job, record in zip(jobs, records, strict=True):
        if job.seq in payloads:
            record.args = Raw(payloads.pop(job.seq).encode())
        if job.result_key and job.result_size:
            record.result = found[job.result_key]
    return records


def look_up(db: Database, ids: set[str]) -> dict[str, Stored]:
    return {row[0]: Stored(*row[1:]) for row in db.rows(_BY_ID, list(ids))} if ids else {}


def by_id(
    db: Database, stored: Mapping[str, Stored], lists: Iterable[tuple[str, ...]]
) -> dict[tuple[str, ...], bytes | Missing]:
    """For each list of succeeded jobs, their results as one JSON object, if all were kept."""
    lists = set(lists)
    wanted = {id: stored[id] for id in set().union(*lists) if id in stored}
    apart = _read(db, [job.result_key for job in wanted.values() if job.result_key])
    found = {
        id: apart[job.result_key] if job.result_key else Raw(job.result or "null")
        for id, job in wanted.items()
    }
    reasons = {
        id: rows.decode_notes(job.notes).result_omitted for id, job in wanted.items() if job.notes
    }

    def together(ids: tuple[str, ...]) -> bytes | Missing:
        for id in ids:
            if reason := reasons.get(id):
                return Missing(id, reason)  # the others alone would pass for the whole
        return encode({id: found.get(id) for id in ids})

    return {ids: together(ids) for ids in lists}


def _read(db: Database, keys: list[int]) -> dict[int, Raw]:
    if not keys:
        return {}
    parts = sorted(db.rows(_PARTS, keys), key=lambda part: part[:2], reverse=True)
    whole: dict[int, bytearray] = defaultdict(bytearray)
    while parts:  # each is freed as soon as it is copied
        key, _, data = parts.pop()
        whole[key] += data
    return {key: Raw(data) for key, data in whole.items()}
