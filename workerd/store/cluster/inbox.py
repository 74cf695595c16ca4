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
from workerd.store.jobs.transaction import Transaction
from workerd.store.submit import Sent, submit

SOURCE = "sql"
MOST_JOBS = 2048
_MOST_BYTES = 4 << 20
_LARGEST_KEPT = 100_000  # of a rejected job's text
_FIRST = f"""
    SELECT number, id, CASE WHEN size <= ? THEN job END, sent_at, size, sender, sent_in FROM (
        SELECT *, octet_length(job) AS size, sum(octet_length(job)) OVER (ORDER BY number) AS total
        FROM inbox ORDER BY number LIMIT {MOST_JOBS}
    ) AS first WHERE total - size < {_MOST_BYTES}
"""
_REMOVE = "DELETE FROM inbox WHERE number IN ?"
# A job that was put right may be sent again under its id. `|| ''` keeps the planner to the
# index of ids.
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
    sender: str | None
    sent_in: str | None  # the sender's transaction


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
    sent = []
    for entry in entries:
        request = _request_of(tx, entry, refused.get(entry.number))
        sent.append(Sent([request], SOURCE, entry.sent_at, sender=entry.sender))
    usual = tx.reply_host_id
    tx.reply_host_id = EVERY_HOST
    results = submit(tx, validator, sent)
    tx.reply_host_id = usual
    rejected = [
        (entry, result)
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


def _ids_for(entry: Entry) -> tuple[str, str]:
    """Its own, and one at which its sender looks in case that belongs to another job."""
    try:
        id = chosen_id(entry.id)
    except ValueError:
        id = new_id()
    return id, f"{id}@rejected.x{entry.sent_in}"


def _record(tx: Transaction, rejected: list[tuple[Entry, Rejection]]) -> None:
    """There is no file to hand back, so each becomes a failed job whose args are what was sent."""
    choices = [_ids_for(entry) for entry, _ in rejected]
    used = set(tx.by_id(id for ids in choices for id in ids))
    for (entry, rejection), ids in zip(rejected, choices, strict=True):
        seq = tx.numbers(1)
        id = next((each for each in ids if each not in used), f"{ids[0]}@rejected.{seq}")
        used.add(id)
        job = Job(
            id=id,
            task=printable((rejection.task or "")[:200]),
            queue=DEFAULT_QUEUE,
            priority=0,
            source=SOURCE,
            args=encode(entry.text and entry.text[:_LARGEST_KEPT]).decode(),
            notes=Notes(reply=rejection.reply and id == ids[0], host_id=EVERY_HOST, invalid=True),
            seq=seq,
            created_at=tx.now,
            due_at=tx.now,
            sender=entry.sender,
        )
        tx.end(job, State.FAILED, Error("rejected", rejection.reason))
        tx.note(WARNING, "job rejected", job, reason=rejection.reason)
