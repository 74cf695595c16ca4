"""Remove ended jobs whose time is up, a little in each transaction.

A sweep walks through the jobs in order of age, which needs no index for every job to pay for. A job
stays while another may still need its result. A multi job and its children go together, the parent
last, so that its id and theirs are free again once it has gone.
"""

import math
from typing import NamedTuple

from workerd.core.catalog import Retention
from workerd.core.job import Chore, noted
from workerd.store.db import results
from workerd.store.db.database import ONE_LOOKUP
from workerd.store.jobs import children
from workerd.store.jobs.dependents import drop_edges
from workerd.store.jobs.transaction import Transaction

CHUNK = 2000
LAST_SEQ = 1 << 62
_MOST_BYTES = 32 << 20  # that one statement frees

_CHUNK_END = """
    SELECT seq, created_at FROM jobs WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT 1 OFFSET ?
"""
_CANDIDATE = f"""
    seq, state, queue, parent, result_key,
    coalesce(size, 0) + {results.SIZE} + coalesce(octet_length(saved), 0)
        + coalesce(octet_length(next_args), 0)
        + coalesce((SELECT sum(octet_length(output)) FROM attempts WHERE seq = jobs.seq), 0)
        + CASE WHEN notes IS NULL THEN 0 ELSE coalesce(
            (SELECT sum(octet_length(value) + 1000) FROM steps WHERE seq = jobs.seq), 0
        ) END,
    notes IS NOT NULL,
    notes IS NOT NULL
        AND EXISTS (SELECT 1 FROM jobs AS child WHERE child.parent = jobs.seq {ONE_LOOKUP})
"""
# These two take their parameters from `_cutoffs`.
_OVERDUE = "finished_at < CASE WHEN state = 'succeeded' THEN ? ELSE ? END"
_UNNEEDED = f"""
    NOT EXISTS (
        SELECT 1 FROM edges CROSS JOIN jobs AS dependent
        WHERE edges.needs = jobs.seq AND dependent.seq = edges.job
        AND (dependent.finished_at IS NULL OR dependent.finished_at >= ?) {ONE_LOOKUP}
    )
    AND (notes IS NULL OR NOT (
        EXISTS (SELECT 1 FROM replies WHERE replies.seq = jobs.seq {ONE_LOOKUP})
        OR EXISTS (SELECT 1 FROM chores WHERE chores.seq = jobs.seq AND {{kind}} {ONE_LOOKUP})
    ))
"""
_OF_ITS_PARENT = f"FROM jobs AS parent_job WHERE parent_job.seq = jobs.parent {ONE_LOOKUP}"
_OVERDUE_WITHOUT_PARENT = f"""
    SELECT {_CANDIDATE} FROM jobs WHERE {_OVERDUE} AND {_UNNEEDED.format(kind="1 = 1")}
    AND seq > ? AND seq <= ? AND (parent IS NULL OR NOT EXISTS (SELECT 1 {_OF_ITS_PARENT}))
    ORDER BY seq
"""
_REMOVABLE_WITH_PARENT = f"""
    SELECT {_CANDIDATE} FROM jobs
    WHERE ({_OVERDUE} OR finished_at <= (SELECT parent_job.finished_at {_OF_ITS_PARENT}))
    AND {_UNNEEDED.format(kind="kind <> 'remove'")} AND seq IN ?
"""
# When the first of these jobs can be overdue, and when the last of those that are became so.
_DEADLINES = """
    SELECT min(CASE WHEN deadline > now THEN deadline END),
        max(CASE WHEN deadline <= now THEN deadline END)
    FROM (
        SELECT ? AS now, coalesce(finished_at, due_at)
            + CASE WHEN finished_at IS NULL THEN ? WHEN state = 'succeeded' THEN ? ELSE ? END
            AS deadline
        FROM jobs WHERE seq > ? AND seq <= ?
    ) AS chunk
"""


class _Candidate(NamedTuple):
    seq: int
    state: str
    queue: str
    parent: int | None
    result_key: int | None
    size: int
    has_notes: bool
    has_children: bool


class Chunk(NamedTuple):
    last: int  # the seq up to which the sweep has come
    removed: int
    young: bool  # no later job can be overdue


def sweep_period(retention: Retention) -> float:
    shortest = min(retention.succeeded, retention.failed, retention.replies, retention.rejected)
    return min(max(shortest / 10, 1.0), 600.0)


def prune(tx: Transaction, after: int, through: int = LAST_SEQ) -> Chunk:
    """Look at the oldest jobs beyond seq `after`, and none beyond `through`."""
    retention = tx.catalog.retention
    count = max(CHUNK, 2 * tx.accepted)
    end = tx.db.rows(_CHUNK_END, after, through, count)
    last = end[0][0] if end else through
    young = bool(end) and end[0][1] >= tx.now - min(retention.succeeded, retention.failed)
    found = tx.db.rows(_OVERDUE_WITHOUT_PARENT, *_cutoffs(tx), after, last)
    candidates, size = [], 0
    for candidate in map(_Candidate._make, found):
        candidates.append(candidate)
        size += candidate.size
        if size >= _MOST_BYTES:
            last = candidate.seq
            young = False
            break
    _remove(tx, candidates)
    return Chunk(last, len(candidates), young)


def worth_a_look_at(tx: Transaction, after: int, through: int) -> float:
    """When to sweep these jobs again. For those that outstay their time, the pauses double."""
    kept = tx.catalog.retention
    seconds = (min(kept.succeeded, kept.failed), kept.succeeded, kept.failed)
    [(coming, past)] = tx.db.rows(_DEADLINES, tx.now, *map(float, seconds), after, through)
    again_at: float = coming or math.inf
    if past:
        overdue_for = tx.now - past
        again_at = min(again_at, tx.now + overdue_for)
    return float(again_at)


def remove_children(tx: Transaction, seqs: list[int]) -> list[int]:
    batches, undone = children.next_batches(tx, Chore.REMOVE, seqs, with_values=True)
    _remove(tx, _removable(tx, [child.seq for batch in batches for child in batch.children]))
    # One that still has children is left to the end of their removal, or to a later sweep.
    finished = _removable(tx, [batch.parent.seq for batch in batches if batch.last])
    childless = [each for each in finished if not each.has_children]
    _remove(tx, childless)
    for parent in tx.load({each.parent for each in childless if each.parent}):
        if noted(parent).stage is Chore.REMOVE:
            tx.begin_stage(parent, Chore.REMOVE)
    return undone


def _cutoffs(tx: Transaction) -> tuple[float, float, float]:
    unsuccessful = tx.now - tx.catalog.retention.failed
    return tx.now - tx.catalog.retention.succeeded, unsuccessful, unsuccessful


def _removable(tx: Transaction, seqs: list[int]) -> list[_Candidate]:
    found = tx.db.rows(_REMOVABLE_WITH_PARENT, *_cutoffs(tx), seqs) if seqs else []
    return list(map(_Candidate._make, found))


def _remove(tx: Transaction, candidates: list[_Candidate]) -> None:
    """A parent only begins to go."""
    busy = tx.chores.seqs()  # chores that SQL cannot see yet
    candidates = [each for each in candidates if each.seq not in busy]
    for parent in tx.load(each.seq for each in candidates if each.has_children):
        tx.begin_stage(parent, Chore.REMOVE)
    gone = [each for each in candidates if not each.has_children]
    if not gone:
        return
    seqs = [each.seq for each in gone]
    for table in ("jobs", "attempts", "payloads"):
        tx.db.run(f"DELETE FROM {table} WHERE seq IN ?", seqs)
    if noted_seqs := [each.seq for each in gone if each.has_notes]:
        drop_edges(tx, noted_seqs)
        for table in ("steps", "signals"):
            tx.db.run(f"DELETE FROM {table} WHERE seq IN ?", noted_seqs)
    results.drop_unused(tx.db, [each.result_key for each in gone if each.result_key])
    for each in gone:
        tx.tally[each.state, each.queue] -= 1
        tx.loaded.pop(each.seq, None)
