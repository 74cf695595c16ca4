"""The replies that a host owes: a row for each change that `replies/` does not show yet."""

from workerd.core.job import Job
from workerd.store.db import rows
from workerd.store.jobs.transaction import Transaction

_OWED = "SELECT turn, seq FROM replies WHERE turn > ? AND {own} ORDER BY turn LIMIT ?"
_FORGET = "DELETE FROM replies WHERE turn <= ? AND {own}"


def owed(tx: Transaction, after: int, most: int) -> list[tuple[int, Job | None]]:
    """The turns beyond `after`, in order, each with its job if that is still kept."""
    tx.flush()
    found = tx.db.rows(_for_this_host(tx, _OWED), after, tx.host_id, most)
    jobs = {job.seq: job for job in rows.with_args(tx.db, tx.load(seq for _, seq in found))}
    return [(turn, jobs.get(seq)) for turn, seq in found]


def forget(tx: Transaction, through: int) -> None:
    """The replies up to this turn are on disk."""
    tx.db.run(_for_this_host(tx, _FORGET), through, tx.host_id)


def _for_this_host(tx: Transaction, query: str) -> str:
    # With one host, every reply is its own, even if the spool has been replaced since.
    return query.format(own="home = ?" if tx.db.shared else "? IS NOT NULL")
