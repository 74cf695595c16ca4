"""Find jobs that wait for each other in a circle, and fail one in each.

A cycle of `after` alone is refused when it is sent. Any other leads through a multi job's children,
and may close long afterwards, through a lock or a job outside. The search can take a while, so it
reads a snapshot and needs no transaction. A cycle never dissolves by itself in the meantime.
"""

from collections import defaultdict
from typing import NamedTuple

from workerd.core.job import Error, WaitsFor
from workerd.store.db.database import Database
from workerd.store.jobs.transaction import Transaction

_PARENTS = "SELECT seq FROM jobs WHERE waits_for = 'children'"
# Joins each job in `reached` with the waiting jobs that it waits for.
_WITH_TARGETS = """
    reached CROSS JOIN jobs AS waiter
    LEFT JOIN edges ON edges.job = waiter.seq AND edges.met = 0
    LEFT JOIN jobs AS child
        ON waiter.waits_for IN ('children', 'step') AND child.awaited_by = waiter.seq
    LEFT JOIN jobs AS holder
        ON waiter.waits_for = 'lock' AND holder.lock_key = waiter.lock_key AND holder.lock_turn = 0
    CROSS JOIN jobs AS target
    WHERE waiter.seq = reached.seq AND target.seq = coalesce(edges.needs, child.seq, holder.seq)
    AND target.waits_for IS NOT NULL
"""
_WAITS = f"""
    WITH RECURSIVE reached (seq) AS ({_PARENTS} UNION SELECT target.seq FROM {_WITH_TARGETS})
    SELECT waiter.seq, target.seq, child.seq IS NOT NULL FROM {_WITH_TARGETS}
"""


class Deadlock(NamedTuple):
    """One link of a cycle."""

    waiter: int
    target: int


def any_parent_waits(tx: Transaction) -> bool:
    return bool(tx.db.rows(f"{_PARENTS} LIMIT 1"))


def find(db: Database) -> list[Deadlock]:
    """A link of each cycle whose waiter is no multi job with live children."""
    targets: dict[int, list[int]] = defaultdict(list)
    parents = set()
    waits = db.rows(_WAITS)
    while waits:
        waiter, target, is_parent = waits.pop()
        targets[waiter].append(target)
        if is_parent:
            parents.add(waiter)
    found: dict[int, int] = {}
    for parent in sorted(parents):
        _search_from(parent, targets, parents, found)
    return [Deadlock(*link) for link in found.items()]


def _search_from(
    start: int, targets: dict[int, list[int]], parents: set[int], found: dict[int, int]
) -> None:
    """Depth first. Each link is taken out of `targets` as it is followed, so none is seen twice."""
    path = [start]
    on_path = {start}
    while path:
        if not targets.get(path[-1]) or path[-1] in found:
            on_path.remove(path.pop())
            continue
        target = targets[path[-1]].pop()
        if target not in on_path:
            path.append(target)
            on_path.add(target)
            continue
        for waiter in reversed(path):
            if waiter not in parents:
                found.setdefault(waiter, target)
                break
            target = waiter


def break_up(tx: Transaction, deadlocks: list[Deadlock]) -> None:
    tx.load({seq for link in deadlocks for seq in link})
    for deadlock in deadlocks:
        job = tx.loaded.get(deadlock.waiter)
        target = tx.loaded.get(deadlock.target)
        if not job or job.waits_for in (None, WaitsFor.CHILDREN, WaitsFor.STEP):
            continue
        if not target or not target.waits_for:  # an operator has stepped in
            continue
        what = f"job {target.id}"
        if job.waits_for is WaitsFor.LOCK:
            what = f"the lock of {what}"
        cause = f"it would wait for ever, on a cycle: it waits for {what}, which waits for it"
        tx.fail(job, Error("dependency", cause))
