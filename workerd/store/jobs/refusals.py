"""What submitters sent that came to nothing, by the id under which they will look for it.

Only the newest are kept, so that a flood of bad jobs cannot fill the store.
"""

from typing import Literal, NamedTuple

from workerd.core.record import rfc3339
from workerd.core.verbs import PREFIX, VERBS
from workerd.store.db.database import Database
from workerd.store.jobs.transaction import Transaction

Outcome = Literal["refused", "ignored"]

MOST_KEPT = 10_000
_MOST_SHOWN = 10
_LONGEST_REASON = 500
_COLUMNS = ("turn", "id", "sent_at", "verb", "outcome", "source", "reason")
_FORGET = f"""
    DELETE FROM refusals
    WHERE turn <= (SELECT turn FROM refusals ORDER BY turn DESC LIMIT 1 OFFSET {MOST_KEPT})
"""
_FORGET_OLD = "DELETE FROM refusals WHERE sent_at < ?"
_OF_JOB = f"""
    SELECT sent_at, verb, outcome, source, reason FROM refusals
    WHERE id = ? ORDER BY turn DESC LIMIT {_MOST_SHOWN}
"""


class Refusal(NamedTuple):
    ids: tuple[str | None, ...]  # its own, and that of the job that it was about
    task: str | None
    outcome: Outcome
    source: str
    reason: str


def verb_of(task: str | None) -> str:
    return task.removeprefix(PREFIX) if task and task in VERBS else "submit"


def record(tx: Transaction, refusals: list[Refusal]) -> None:
    rows = []
    for each in refusals:
        verb = verb_of(each.task)
        tx.refusals.append((verb, each.outcome))
        facts = (tx.now, verb, each.outcome, each.source, each.reason[:_LONGEST_REASON])
        rows += [(tx.numbers(1), id, *facts) for id in set(each.ids) if id]
    if rows:
        tx.db.insert("refusals", _COLUMNS, rows)
        tx.db.run(_FORGET)


def forget_old(tx: Transaction) -> None:
    tx.db.run(_FORGET_OLD, tx.now - tx.catalog.retention.rejected)


def of_job(db: Database, id: str) -> list[dict[str, str | None]]:
    """The newest, oldest first."""
    return [
        {"at": rfc3339(at), "verb": verb, "outcome": outcome, "source": source, "reason": reason}
        for at, verb, outcome, source, reason in reversed(db.rows(_OF_JOB, id))
    ]
