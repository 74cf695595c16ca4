"""Delete ended jobs whose time is up, a little in each transaction."""

from workerd.core.catalog import Retention
from workerd.store.db.database import ONE_LOOKUP
from workerd.store.jobs.transaction import Transaction

CHUNK = 2000


def sweep_period(retention: Retention) -> float:
    shortest = min(retention.succeeded, retention.failed, retention.replies, retention.rejected)
    return min(max(shortest / 10, 1.0), 600.0)


def prune(tx: Transaction, after: int) -> int:
    """Look at the oldest jobs beyond seq `after`. Returns where to go on, or 0 at the end.

    Walking in order of age needs no index, which every job would have to pay for.
    """
    retention, size = tx.catalog.retention, max(CHUNK, 2 * tx.accepted)
    edge = tx.db.rows(
        "SELECT seq, created_at FROM jobs WHERE seq > ? ORDER BY seq LIMIT 1 OFFSET ?", after, size
    )
    last = edge[0][0] if edge else 1 << 62
    gone = tx.db.rows(
        "DELETE FROM jobs WHERE seq > ? AND seq <= ? "
        "AND finished_at < CASE WHEN state = 'succeeded' THEN ? ELSE ? END "
        f"AND NOT EXISTS (SELECT 1 FROM edges WHERE needs = jobs.seq {ONE_LOOKUP}) "
        "AND (notes IS NULL OR NOT EXISTS (SELECT 1 FROM replies WHERE replies.seq = jobs.seq)) "
        "AND (parent IS NULL OR NOT EXISTS (SELECT 1 FROM jobs AS p WHERE p.seq = jobs.parent)) "
        "RETURNING seq, state, queue",
        *(after, last, tx.now - retention.succeeded, tx.now - retention.failed),
    )
    if gone:
        seqs = [seq for seq, _, _ in gone]
        tx.db.run("DELETE FROM attempts WHERE seq IN ?", seqs)
        tx.db.run("DELETE FROM payloads WHERE seq IN ?", seqs)
        for _, state, queue in gone:
            tx.tally[state, queue] -= 1
    young = tx.now - min(retention.succeeded, retention.failed)
    return last if edge and edge[0][1] < young else 0
