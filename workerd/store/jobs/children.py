"""Walk through the children of multi jobs, as many as one transaction's allowance covers.

A parent's notes say which stage it is in, and the last child that the stage has dealt with.
"""

from typing import NamedTuple

from workerd.core.job import Chore, Job, WaitsFor, noted
from workerd.store.db import results, rows
from workerd.store.db.database import ONE_LOOKUP
from workerd.store.jobs.transaction import Transaction

_NEXT = f"""
    SELECT parent, seq, id, state, waits_for, {rows.WEIGHT}, coalesce(size, 0) + {results.SIZE}
    FROM jobs WHERE parent IN ? AND seq > ? ORDER BY parent, seq LIMIT ?
"""
_ALL_ENDED = (
    "WHERE seq IN ? AND NOT EXISTS "
    f"(SELECT 1 FROM jobs AS child WHERE child.awaited_by = jobs.seq {ONE_LOOKUP})"
)


class Child(NamedTuple):
    parent: int
    seq: int
    id: str
    state: str
    waits_for: str | None
    weight: int  # the bytes that loading it takes
    size: int  # of its large arguments and its result


class Batch(NamedTuple):
    parent: Job
    children: list[Child]
    first: bool
    last: bool  # then the stage must name the next one; else it goes on by itself


def parents_in(tx: Transaction, stage: Chore, seqs: list[int]) -> tuple[list[Job], list[int]]:
    """Those of the first seqs that are still in this stage; and the seqs not looked at."""
    some = tx.first_that_fit(seqs)
    parents = [job for job in tx.load(some) if noted(job).stage is stage]
    return parents, seqs[len(some) :]


def next_batches(
    tx: Transaction, stage: Chore, seqs: list[int], with_values: bool = False
) -> tuple[list[Batch], list[int]]:
    """A batch for each of some parents; and the seqs of those whose turn has not come."""
    parents, undone = parents_in(tx, stage, seqs)
    if not parents:
        return [], undone
    # One query serves a parent that is under way, or any number that are at their start.
    position = noted(parents[0]).position
    chosen = parents[:1] if position else [job for job in parents if not noted(job).position]
    most = tx.chores.allowance.jobs + 1  # one more than can be taken, which shows where they end
    by_parent: dict[int, list[Child]] = {seq: [] for seq in sorted(job.seq for job in chosen)}
    for child in map(Child._make, tx.db.rows(_NEXT, list(by_parent), position, most)):
        by_parent[child.parent].append(child)
    batches = []
    for seq, found in by_parent.items():
        parent = tx.loaded[seq]
        taken = _take(tx, found, with_values)
        last = len(taken) == len(found)
        if taken or last:
            batches.append(Batch(parent, taken, first=not position, last=last))
        if not last:
            if taken:
                noted(parent).position = taken[-1].seq
                tx.touch(parent)
                tx.chores.add(stage, [seq])
            break
    served = {batch.parent.seq for batch in batches}
    return batches, [job.seq for job in parents if job.seq not in served] + undone


def _take(tx: Transaction, found: list[Child], with_values: bool) -> list[Child]:
    for count, child in enumerate(found):
        size = child.weight + child.size if with_values else child.weight
        if not tx.chores.allowance.take(1, size):
            return found[:count]
    return found


def await_ends(tx: Transaction, parents: list[Job]) -> None:
    """These parents have no more to do until their children have ended."""
    for parent in parents:
        tx.begin_stage(parent, None)
    gather_if_ended(tx, parents)


def gather_if_ended(tx: Transaction, parents: list[Job]) -> None:
    idle = [
        job.seq for job in parents if job.waits_for is WaitsFor.CHILDREN and not noted(job).stage
    ]
    if idle:
        for parent in tx.find(_ALL_ENDED, idle):
            tx.begin_stage(parent, Chore.GATHER)
