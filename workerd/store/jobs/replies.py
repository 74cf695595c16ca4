"""The replies that a host owes: a row for each change that `replies/` does not show yet."""

from typing import NamedTuple

from workerd.core.job import Job
from workerd.core.record import Record
from workerd.store.db import results, rows
from workerd.store.jobs.transaction import Transaction

_MOST_BYTES = 4 << 20
_OWED = f"""
    SELECT turn, seq, (
        SELECT {rows.WEIGHT} + coalesce(size, 0) + coalesce(result_size, 0)
        FROM jobs WHERE jobs.seq = replies.seq
    )
    FROM replies WHERE turn > ? AND {{own}} ORDER BY turn LIMIT ?
"""
_FORGET = "DELETE FROM replies WHERE turn <= ? AND {own}"


class Owed(NamedTuple):
    replies: list[tuple[Job, Record]]
    last_turn: int  # 0 if nothing is owed
    more: bool


def owed(tx: Transaction, after: int, most: int) -> Owed:
    """The first replies beyond the turn `after`: as many as are cheap to hold at once."""
    found = tx.db.rows(_for_this_host(tx, _OWED), after, tx.host_id, most)
    sizes: dict[int, int] = {}  # by seq
    last_turn = total = 0
    for turn, seq, size in found:
        if seq not in sizes:
            if total >= _MOST_BYTES:
                break
            sizes[seq] = size
            total += size or 0
        last_turn = turn
    jobs = tx.load(sizes)
    replies = list(zip(jobs, results.records_of(tx.db, jobs), strict=True))
    return Owed(replies, last_turn, more=len(found) == most or total >= _MOST_BYTES)


def forget(tx: Transaction, through: int) -> None:
    """The replies up to this turn are on disk."""
    tx.db.run(_for_this_host(tx, _FORGET), through, tx.host_id)


def _for_this_host(tx: Transaction, query: str) -> str:
    # With one host, every reply is its own, even if the spool has been replaced since.
    # That query still has to use up the parameter.
    return query.format(own="home = ?" if tx.db.shared else "? IS NOT NULL")
