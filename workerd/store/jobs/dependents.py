"""Tell jobs that what they wait for has ended: those with `after`, and merged ones."""

from workerd.core.job import UNSUCCESSFUL, Chore, Job, State, WaitsFor
from workerd.store.db.database import ONE_LOOKUP, Row
from workerd.store.jobs.gates import admit, needs_of
from workerd.store.jobs.transaction import Transaction

_ANY_WAIT = "SELECT 1 FROM edges WHERE met = 0 LIMIT 1"
_MEET_EDGES = """
    UPDATE edges SET met = 1 WHERE rowid IN (
        SELECT edge.rowid FROM jobs AS need CROSS JOIN edges AS edge
        WHERE need.seq IN ? AND need.finished_at IS NOT NULL
        AND edge.needs = need.seq AND edge.met = 0 LIMIT ?
    )
    RETURNING job, (SELECT state FROM jobs WHERE seq = edges.needs)
"""
# For PostgreSQL, which would plan the plain joins as scans of every unmet edge while there are few.
_MEET_EDGES_LATERAL = """
    UPDATE edges SET met = 1 WHERE ctid = ANY(ARRAY(
        SELECT edge.ctid FROM jobs AS need,
        LATERAL (SELECT ctid FROM edges WHERE needs = need.seq AND met = 0 OFFSET 0) AS edge
        WHERE need.seq IN ? AND need.finished_at IS NOT NULL LIMIT ?
    ))
    RETURNING job, (SELECT state FROM jobs WHERE seq = edges.needs)
"""
# Only the index by job gives these three their order. Without that, PostgreSQL may choose to walk
# the primary key while the table is empty, and keep the plan when it has grown.
_WITH_ALL_MET = f"""
    SELECT seq FROM jobs WHERE seq IN ?
    AND NOT EXISTS (SELECT 1 FROM edges WHERE job = jobs.seq AND met <= 0 ORDER BY met {ONE_LOOKUP})
"""
_UNMET_OF_JOBS_IN_ORDER = (
    "ctid = ANY(ARRAY(SELECT ctid FROM edges WHERE job IN ? AND met <= 0 ORDER BY job, met))"
)
_OF_JOBS_IN_ORDER = "ctid = ANY(ARRAY(SELECT ctid FROM edges WHERE job IN ? ORDER BY job, met))"
# These jobs and those that wait behind them, nearest first, so that a long chain fails many links
# at a time. It follows only the first few edges of each; their own ends bring the rest.
_WITH_THOSE_BEHIND = """
    WITH RECURSIVE behind (seq) AS (
        SELECT seq FROM jobs WHERE seq IN ?
        UNION
        SELECT edges.job FROM behind CROSS JOIN edges
        WHERE edges.needs = behind.seq AND edges.met = 0 AND edges.job <= coalesce(
            (SELECT job FROM edges AS later WHERE later.needs = behind.seq AND later.met = 0
            ORDER BY job LIMIT 1 OFFSET 15),
            9223372036854775807
        )
    )
    SELECT seq FROM behind LIMIT ?
"""
_WITH_THOSE_BEHIND_LATERAL = """
    WITH RECURSIVE behind (seq) AS (
        SELECT seq FROM jobs WHERE seq IN ?
        UNION
        SELECT job FROM behind, LATERAL (
            SELECT job FROM edges WHERE needs = behind.seq AND met = 0 ORDER BY job LIMIT 16
        ) AS first_edges
    )
    SELECT seq FROM behind LIMIT ?
"""


def any_job_waits(tx: Transaction) -> bool:
    return bool(tx.db.usual_rows("edges", _ANY_WAIT))


def stop_waiting(tx: Transaction, ended: list[Job]) -> None:
    """A job that may be retried keeps its edges, so that what it needs is kept as long as it is."""
    kept, dropped = [], []
    for job in ended:
        if job.notes and job.notes.after and job.state in UNSUCCESSFUL:
            kept.append(job.seq)
        elif needs_of(job):
            dropped.append(job.seq)
    if kept:
        unmet = _UNMET_OF_JOBS_IN_ORDER if tx.db.is_postgres else "job IN ? AND met = 0"
        tx.db.run(f"UPDATE edges SET met = 1 WHERE {unmet}", kept)
    if dropped:
        drop_edges(tx, dropped)


def drop_edges(tx: Transaction, seqs: list[int]) -> None:
    """Those from these jobs to the ones that they need."""
    theirs = _OF_JOBS_IN_ORDER if tx.db.is_postgres else "job IN ?"
    tx.db.run(f"DELETE FROM edges WHERE {theirs}", seqs)


def _meet_edges(tx: Transaction, ended: list[int], most: int) -> list[Row]:
    """Returns each waiting job, with the state of the one that it waited for."""
    return tx.db.rows(_MEET_EDGES_LATERAL if tx.db.is_postgres else _MEET_EDGES, ended, most)


def wake(tx: Transaction, ended: list[int]) -> list[int]:
    most = tx.chores.allowance.jobs
    edges = _meet_edges(tx, ended, most)
    if failing := [seq for seq, state in edges if state != State.SUCCEEDED]:
        query = _WITH_THOSE_BEHIND_LATERAL if tx.db.is_postgres else _WITH_THOSE_BEHIND
        behind = [seq for (seq,) in tx.db.rows(query, failing, most)]
        tx.chores.add(Chore.ADMIT, sorted(failing) + behind)
    if may_go_on := list({seq for seq, state in edges if state == State.SUCCEEDED}):
        tx.chores.add(Chore.ADMIT, sorted(seq for (seq,) in tx.db.rows(_WITH_ALL_MET, may_go_on)))
    if len(edges) == most:
        tx.chores.add(Chore.WAKE, ended)
    return []


def admit_woken(tx: Transaction, seqs: list[int]) -> list[int]:
    woken, undone = [], []
    some = tx.first_that_fit(seqs)
    for job in tx.load(some):
        if job.waits_for not in (WaitsFor.AFTER, WaitsFor.MERGE):
            continue
        if tx.chores.allowance.take(len(needs_of(job)), 0):
            woken.append(job)
        else:
            undone.append(job.seq)
    admit(tx, woken, linked=True)
    return undone + seqs[len(some) :]


def unlink(tx: Transaction, ended: int) -> list[int]:
    """Take the next jobs off an ended one without waking them. Returns them."""
    most = tx.chores.allowance.jobs
    edges = _meet_edges(tx, [ended], most)
    if len(edges) == most:
        tx.chores.add(Chore.WAKE, [ended])
    return [seq for seq, _ in edges]
