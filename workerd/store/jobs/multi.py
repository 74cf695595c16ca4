"""The first stages of a multi job: it retries the children that it has, and makes the others.

A child with `after` may name a later sibling. So if the children take several transactions, such a
child waits until all are there, and a further stage admits it.
"""

from collections import Counter

from msgspec.json import decode, encode
from msgspec.structs import replace

from workerd.core.job import UNSUCCESSFUL, Chore, Error, Job, State, WaitsFor, noted
from workerd.core.steps import GATHER_TASK
from workerd.core.validate import Validator
from workerd.store.db import rows
from workerd.store.jobs import children, retry
from workerd.store.jobs.accept import accept
from workerd.store.jobs.cancel import fail_parent
from workerd.store.jobs.gates import admit
from workerd.store.jobs.transaction import Transaction


def retry_children(tx: Transaction, seqs: list[int]) -> list[int]:
    batches, undone = children.next_batches(tx, Chore.RETRY_CHILDREN, seqs)
    found = [child for batch in batches for child in batch.children]
    unsuccessful = tx.load(child.seq for child in found if child.state in UNSUCCESSFUL)
    retry.reopen(tx, unsuccessful)
    partial = {batch.parent.seq for batch in batches if not (batch.first and batch.last)}
    free = []
    for child in unsuccessful:
        if child.parent in partial and noted(child).after:
            tx.wait(child, WaitsFor.SIBLINGS)
            noted(tx.loaded[child.parent]).holds_children = True
            tx.touch(tx.loaded[child.parent])
        else:
            free.append(child)
    for batch in batches:
        succeeded = sum(child.state == State.SUCCEEDED for child in batch.children)
        _add_progress(tx, batch.parent, succeeded, from_zero=batch.first)
    admit(tx, free)
    _go_on(tx, [batch.parent for batch in batches if batch.last])
    return undone


def make_children(tx: Transaction, seqs: list[int]) -> list[int]:
    parents, undone = children.parents_in(tx, Chore.MAKE_CHILDREN, seqs)
    allowance = tx.chores.allowance
    validator = Validator(tx.catalog, trusted=True)  # who may start them was checked at the submit
    fitting = [parent for parent in parents if allowance.take(0, parent.size or 0)]
    large = [parent.seq for parent in fitting if parent.args is None]
    payloads = rows.payloads_of(tx.db, large) if large else {}
    whole: list[Job] = []
    partial: list[Job] = []
    served = []
    for parent in fitting:
        if allowance.jobs <= 0:
            break
        served.append(parent)
        first = noted(parent).next_child or 0
        args = payloads.pop(parent.seq, parent.args or "null")
        try:
            made, total = validator.children(
                _as_model(tx, parent), args, tx.now, first, allowance.jobs
            )
        except ValueError as error:  # the catalog has changed since
            fail_parent(tx, parent, Error("rejected", str(error)))
            continue
        allowance.jobs -= len(made)
        _note_made(tx, parent, made, total)
        if len(made) == total:
            whole += made
        else:
            partial += made
    _accept_children(tx, whole, hold=False)
    _accept_children(tx, partial, hold=True)
    _go_on(tx, [parent for parent in served if not parent.finished_at])
    left = {parent.seq for parent in parents} - {parent.seq for parent in served}
    return [seq for seq in seqs if seq in left] + undone


def _as_model(tx: Transaction, parent: Job) -> Job:
    """What children take after. Those of a gather get the queue of its workflow."""
    if parent.task != GATHER_TASK or not parent.parent:
        return parent
    [workflow] = tx.load([parent.parent])
    return replace(parent, queue=workflow.queue)


def _note_made(tx: Transaction, parent: Job, made: list[Job], total: int) -> None:
    notes = noted(parent)
    if not notes.next_child:
        parent.progress = _progress(0, total)
    count = (notes.next_child or 0) + len(made)
    notes.next_child = count if count < total else None
    for child in made:
        child.parent = parent.seq
        child.dropped_by = parent.dropped_by
        child.sender = parent.sender
        if child.notes:
            child.notes.host_id = notes.host_id
            if child.notes.after and len(made) < total:
                notes.holds_children = True
    tx.touch(parent)


def _accept_children(tx: Transaction, made: list[Job], hold: bool) -> None:
    refused = accept(tx, made, hold_dependents=hold)
    for index, child in enumerate(made):
        if not child.seq:  # it still has a place among the records
            assert child.parent
            cause = refused.get(index, f"the id {child.id} belongs to an earlier job")
            child.seq = tx.numbers(1)
            child.id = f"{tx.loaded[child.parent].id}@rejected.{child.seq}"
            child.created_at = child.due_at = tx.now
            child.notes = None
            tx.end(child, State.FAILED, Error("rejected", cause))


def admit_children(tx: Transaction, seqs: list[int]) -> list[int]:
    batches, undone = children.next_batches(tx, Chore.ADMIT_CHILDREN, seqs)
    found = [child for batch in batches for child in batch.children]
    admit(tx, tx.load(child.seq for child in found if child.waits_for == WaitsFor.SIBLINGS))
    done = [batch.parent for batch in batches if batch.last]
    for parent in done:
        noted(parent).holds_children = False
    _go_on(tx, done)
    return undone


def _go_on(tx: Transaction, parents: list[Job]) -> None:
    """Give each parent the next stage that it needs."""
    ready = []
    for parent in parents:
        notes = noted(parent)
        if notes.next_child is not None:
            tx.begin_stage(parent, Chore.MAKE_CHILDREN)
        elif notes.holds_children:
            tx.begin_stage(parent, Chore.ADMIT_CHILDREN)
        else:
            ready.append(parent)
    children.await_ends(tx, ready)


def count_ends(tx: Transaction, ends: Counter[int]) -> None:
    """Add children that have ended to their parents' progress, which is cheaper than a count."""
    parents = [job for job in tx.load(ends) if job.waits_for is WaitsFor.CHILDREN]
    for parent in parents:
        _add_progress(tx, parent, ends[parent.seq])
    children.gather_if_ended(tx, parents)


def _add_progress(tx: Transaction, parent: Job, count: int, from_zero: bool = False) -> None:
    if parent.progress:
        report = decode(parent.progress)
        done = count if from_zero else report["done"] + count
        parent.progress = _progress(done, report["total"])
        tx.touch(parent)
        tx.update_reply(parent)


def _progress(done: int, total: int) -> str:
    return encode({"done": min(done, total), "total": total, "message": None}).decode()
