"""Store new jobs: all that a job's validity owes to other jobs is decided here."""

from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter

from workerd.core.errors import quoted
from workerd.core.job import Job, State, WaitsFor, is_plain, noted
from workerd.core.repeats import same_options
from workerd.store.db import rows
from workerd.store.jobs import ready_queue, refusals, replace, same_args, unique
from workerd.store.jobs.gates import Need, admit, find_needs, needs_of
from workerd.store.jobs.privacy import may_read
from workerd.store.jobs.refusals import Refusal
from workerd.store.jobs.transaction import Transaction


def accept(tx: Transaction, jobs: list[Job], hold_dependents: bool = False) -> dict[int, str]:
    """Returns the reason for each job refused, by its index. A repeat is left with no seq.

    `hold_dependents` leaves those with `after` unchecked, to wait for their siblings.
    """
    if not jobs:
        return {}
    refused: dict[int, str] = {}
    all_plain = all(map(is_plain, jobs))
    renamed = [] if all_plain else replace.make_room(tx, jobs, refused)
    kept = drop_repeats(tx, jobs, refused)
    if not all_plain:
        unique.merge(tx, kept, refused)
        held = {index for index, job in kept.items() if hold_dependents and _runs_after(job)}
        needs = _check_after(tx, kept, held, refused)
        _store(tx, {index: job for index, job in kept.items() if index not in refused}, held, needs)
        replace.hand_over(tx, renamed)
    elif kept:
        _store_plain(tx, list(kept.values()))
    return refused


def _runs_after(job: Job) -> bool:
    return bool(job.notes and job.notes.after and not job.notes.merged_into)


def _store_plain(tx: Transaction, jobs: list[Job]) -> None:
    now = tx.now
    for seq, job in enumerate(jobs, tx.numbers(len(jobs))):
        job.seq = seq
        job.due_at = now
    rows.insert_plain(tx.db, jobs, now)
    joined = ready_queue.join(tx.db, jobs, tx.numbers, tx.catalog.lanes, front=False)
    for queue, count in joined.items():
        tx.tally[State.QUEUED, queue] += count
    tx.accepted += len(jobs)


def number(tx: Transaction, jobs: Collection[Job]) -> None:
    """Make new jobs ready for their first move, which stores them."""
    for seq, job in enumerate(jobs, tx.numbers(len(jobs))):
        job.seq = seq
        job.created_at = tx.now
        job.due_at = job.due_at or tx.now
        if job.notes and (job.notes.reply or job.notes.gathers):  # children inherit the host
            job.notes.host_id = job.notes.host_id or tx.reply_host_id
        if job.notes and job.notes.reply:
            tx.stale_replies.append(job.id)


def _store(tx: Transaction, jobs: dict[int, Job], held: set[int], needs: dict[str, Need]) -> None:
    number(tx, jobs.values())
    free = []
    for index, job in jobs.items():
        if job.id in needs:
            needs[job.id] = Need(job.seq, None, 0)
        if job.notes and job.notes.replaced:
            tx.end(job, State.CANCELLED)
        elif index in held:
            tx.wait(job, WaitsFor.SIBLINGS)
        else:
            free.append(job)
    admit(tx, free, needs)
    for job in jobs.values():
        if job.notes and job.notes.revision:  # its state file may be its predecessor's
            tx.update_reply(job)
    tx.accepted += len(jobs)


def drop_repeats(tx: Transaction, jobs: list[Job], refused: dict[int, str]) -> dict[int, Job]:
    """The jobs whose ids are new, by index. Those that clash are added to `refused`."""
    by_id = tx.by_id(job.id for job in jobs)
    same_args.prepare(tx, by_id.values())
    kept = {}
    too_late = []
    for index, job in enumerate(jobs):
        if index in refused:
            continue
        first = by_id.setdefault(job.id, job)
        if first is job:
            kept[index] = job
        elif _wants_reply(job) and not may_read(tx.catalog, job, first):
            refused[index] = (
                f"the id {quoted(job.id)} belongs to another submitter's job, so its reply is "
                "closed to this one; use a new id"
            )
        elif same_options(first, job) and same_args.check(tx, first, job):
            if _wants_reply(job) and not _wants_reply(first):
                _add_reply(tx, first)
            elif first.finished_at:  # the sender may have lost or removed the reply
                tx.update_reply(first)
            # One that had a head start may end before its own file is stored.
            if first.finished_at and first.id not in tx.finished:
                reason = f"it was sent again after it had ended as {first.state}; use `replace`"
                too_late.append(Refusal((job.id,), job.task, "ignored", job.source, reason))
        else:
            refused[index] = (
                f"the id {quoted(job.id)} belongs to a different job; use a new one, repeat "
                "that job's args and fields exactly, or set `replace`"
            )
    if too_late:
        refusals.record(tx, too_late)
    return kept


def _wants_reply(job: Job) -> bool:
    return job.notes is not None and job.notes.reply


def _add_reply(tx: Transaction, job: Job) -> None:
    notes = noted(job)
    notes.reply = True
    if job.seq:  # else it came in the same batch, and is yet to be stored
        notes.host_id = tx.reply_host_id
        tx.touch(job)
        tx.update_reply(job)
        if host := tx.hosts.holder(job.queue, job.seq):
            tx.recall(host, [job.seq])


def _check_after(
    tx: Transaction, kept: dict[int, Job], held: set[int], refused: dict[int, str]
) -> dict[str, Need]:
    """Returns the jobs that these wait for. Those among them have no seq yet."""
    dependents = {
        job.id: index
        for index, job in kept.items()
        if job.notes and needs_of(job) and index not in held
    }
    if not dependents:
        return {}
    wanted = {id for index in dependents.values() for id in needs_of(kept[index])}
    new = {job.id for job in kept.values()}
    needs = find_needs(tx, wanted - new) | dict.fromkeys(wanted & new, Need(0, None, 0))
    graph = {
        id: [each for each in needs_of(kept[index]) if each in dependents]
        for id, index in dependents.items()
    }
    absent = {kept[index].id for index in refused if index in kept}
    order = TopologicalSorter(graph)
    try:
        order.prepare()
    except CycleError as error:
        cycle = " -> ".join(error.args[1][:10])
    while ready := order.get_ready():
        order.done(*ready)
        for id in ready:
            index = dependents.pop(id)
            for need in needs_of(kept[index]):
                if need in absent or need not in needs:
                    cause = "was rejected" if need in absent else "is unknown; send it first"
                    refused.setdefault(index, f"after: the job {quoted(need)} {cause}")
                    absent.add(id)
    for index in dependents.values():
        refused[index] = f"after: it would wait for ever, on a cycle: {cycle}"
    return needs
