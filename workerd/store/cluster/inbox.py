"""Take in the jobs that apps have committed through `workerd.enqueue`."""

from collections.abc import Mapping
from itertools import starmap
from typing import NamedTuple

from msgspec.json import encode

from workerd.core.catalog import DEFAULT_QUEUE
from workerd.core.errors import printable
from workerd.core.events import WARNING
from workerd.core.ids import chosen_id, new_id
from workerd.core.job import EVERY_HOST, Error, Job, Notes, State
from workerd.core.request import Rejection, Request, decode
from workerd.core.validate import Validator, too_big
from workerd.store.jobs.abandon import reason_for
from workerd.store.jobs.submit import Sent, submit
from workerd.store.jobs.transaction import Transaction

SOURCE = "sql"
MOST_JOBS = 2048
_MOST_BYTES = 4 << 20
_LARGEST_KEPT = 100_000  # of a rejected job's text
_FIRST = f"""
    SELECT number, id, CASE WHEN size <= ? THEN job END, sent_at, size FROM (
        SELECT *, octet_length(job), sum(octet_length(job)) OVER (ORDER BY number)
        FROM inbox ORDER BY number LIMIT {MOST_JOBS}
    ) AS first (number, id, job, sent_at, size, total) WHERE total - size < {_MOST_BYTES}
"""
_REMOVE = "DELETE FROM inbox WHERE number IN ?"
# A job that was put right may be sent again under its id.
_FREE_IDS = """
    UPDATE jobs SET id = id || '@rejected.' || seq
    WHERE id IN ? AND state || '' = 'failed' AND (readable_json(notes) ->> 'invalid')::boolean
"""


class Entry(NamedTuple):
    number: int
    id: str
    text: str | None  # None if it is larger than `limits.job`
    sent_at: float
    size: int


def first(tx: Transaction) -> list[Entry]:
    """As many as one transaction takes."""
    return sorted(starmap(Entry, tx.db.rows(_FIRST, tx.catalog.limits.job)))


def may_have_more(entries: list[Entry]) -> bool:
    return len(entries) == MOST_JOBS or sum(entry.size for entry in entries) >= _MOST_BYTES


def take(
    tx: Transaction, validator: Validator, entries: list[Entry], refused: Mapping[int, str]
) -> int:
    """`refused` says by number why some cannot be stored. Returns how many were rejected."""
    tx.db.run(_REMOVE, [entry.number for entry in entries])
    tx.db.run(_FREE_IDS, [entry.id[:200] for entry in entries])
    sent: list[Sent] = [
        ([_request_of(tx, entry, refused.get(entry.number))], SOURCE, entry.sent_at)
        for entry in entries
    ]
    usual = tx.reply_host_id
    tx.reply_host_id = EVERY_HOST
    results = submit(tx, validator, sent)
    tx.reply_host_id = usual
    rejected = [
        (entry.id, entry.text, result)
        for entry, result in zip(entries, results, strict=True)
        if isinstance(result, Rejection)
    ]
    if rejected:
        _record(tx, rejected)
    return len(rejected)


def _request_of(tx: Transaction, entry: Entry, cause: str | None) -> Request | Rejection:
    if cause:
        return Rejection(reason_for("the job", cause))
    if entry.text is None:
        return Rejection(too_big(tx.catalog.limits.job))
    request = decode(entry.text.encode())
    if isinstance(request, Request) and request.id is None:
        request.id = entry.id
    return request


def _record(tx: Transaction, rejected: list[tuple[str, str | None, Rejection]]) -> None:
    """There is no file to hand back, so each becomes a failed job whose args are what was sent."""
    used = set(tx.by_id(id[:200] for id, _, _ in rejected))
    for sent_id, text, rejection in rejected:
        try:
            id = chosen_id(sent_id)
        except ValueError:
            id = new_id()
        own_id = id not in used
        used.add(id)
        seq = tx.numbers(1)
        job = Job(
            id=id if own_id else f"{id}@rejected.{seq}",
            task=printable((rejection.task or "")[:200]),
            queue=DEFAULT_QUEUE,
            priority=0,
            source=SOURCE,
            args=encode(None if text is None else text[:_LARGEST_KEPT]).decode(),
            notes=Notes(reply=rejection.reply and own_id, host_id=EVERY_HOST, invalid=True),
            seq=seq,
            created_at=tx.now,
            due_at=tx.now,
        )
        tx.end(job, State.FAILED, Error("rejected", rejection.reason))
        tx.note(WARNING, "job rejected", job, reason=rejection.reason)
