"""Take in the jobs that apps have committed through `workerd.enqueue`."""

from msgspec.json import encode

from workerd.core.catalog import DEFAULT_QUEUE
from workerd.core.errors import printable
from workerd.core.events import WARNING
from workerd.core.ids import chosen_id, new_id
from workerd.core.job import EVERY_HOST, Error, Job, Notes, State
from workerd.core.request import Rejection, Request, decode
from workerd.core.validate import Validator, too_big
from workerd.store.jobs.submit import Sent, submit
from workerd.store.jobs.transaction import Transaction

SOURCE = "sql"
MOST_JOBS = 2048
_MOST_BYTES = 4 << 20
_LARGEST_KEPT = 100_000  # of a rejected job's text
_TAKE = f"""
    DELETE FROM inbox WHERE number = ANY(ARRAY(
        SELECT number FROM (
            SELECT number, sum(octet_length(job)) OVER (ORDER BY number) - octet_length(job)
            FROM inbox ORDER BY number LIMIT {MOST_JOBS}
        ) AS first (number, before) WHERE before < {_MOST_BYTES}
    ))
    RETURNING number, id, CASE WHEN octet_length(job) <= ? THEN job END, sent_at
"""
# A job that was put right may be sent again under its id.
_FREE_IDS = """
    UPDATE jobs SET id = id || '@rejected.' || seq
    WHERE id IN ? AND state || '' = 'failed' AND (readable_json(notes) ->> 'invalid')::boolean
"""
_HAS_JOBS = "SELECT 1 FROM inbox LIMIT 1"


def take(tx: Transaction, validator: Validator) -> tuple[int, bool]:
    """Returns how many jobs were rejected, and whether more are waiting."""
    limit = tx.catalog.limits.job
    taken = sorted(tx.db.rows(_TAKE, limit))
    if not taken:
        return 0, False
    sent: list[Sent] = []
    for _, id, text, at in taken:
        request = decode(text.encode()) if text else Rejection(too_big(limit))
        if isinstance(request, Request) and request.id is None:
            request.id = id
        sent.append(([request], SOURCE, at))
    tx.db.run(_FREE_IDS, [id[:200] for _, id, _, _ in taken])
    usual = tx.reply_host_id
    tx.reply_host_id = EVERY_HOST
    results = submit(tx, validator, sent)
    tx.reply_host_id = usual
    rejected = [
        (id, text, each)
        for (_, id, text, _), each in zip(taken, results, strict=True)
        if isinstance(each, Rejection)
    ]
    if rejected:
        _record(tx, rejected)
    return len(rejected), bool(tx.db.rows(_HAS_JOBS))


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
