"""Store new jobs: all that a job's validity owes to other jobs is decided here."""

from graphlib import CycleError, TopologicalSorter

from workerd.core.errors import quoted
from workerd.core.job import Job, State, is_plain, noted
from workerd.core.validate import same_args, same_options
from workerd.store.db import rows
from workerd.store.jobs import ready_queue
from workerd.store.jobs.gates import admit, needs_of
from workerd.store.jobs.transaction import Transaction


def accept(tx: Transaction, jobs: list[Job], fresh_ids: bool = False) -> dict[int, str]:
    """Returns the reason for each job refused, by its index. A repeat is left with no seq.

    `fresh_ids` promises that every id was just generated, which saves looking them up.
    """
    if not jobs:
        return {}
    refused: dict[int, str] = {}
    by_id: dict[str, Job] = {}
    kept = dict(enumerate(jobs)) if fresh_ids else _drop_repeats(tx, jobs, by_id, refused)
    if not all(map(is_plain, kept.values())):
        by_id |= {job.id: job for job in kept.values()}
        _merge_unique(tx, kept, by_id, refused)
        _check_after(tx, kept, by_id, refused)
        _store(tx, [job for index, job in kept.items() if index not in refused], by_id)
    elif kept:
        _store_plain(tx, list(kept.values()))
    return refused


def _store_plain(tx: Transaction, jobs: list[Job]) -> None:
    now = tx.now
    for seq, job in enumerate(jobs, tx.numbers(len(jobs))):
        job.seq, job.due_at = seq, now
    rows.insert_plain(tx.db, jobs, now)
    for queue, count in ready_queue.join(
        tx.db, jobs, tx.numbers, tx.catalog.lanes, front=False
    ).items():
        tx.tally[State.QUEUED, queue] += count
    tx.accepted += len(jobs)


def _store(tx: Transaction, jobs: list[Job], by_id: dict[str, Job]) -> None:
    for seq, job in enumerate(jobs, tx.numbers(len(jobs))):
        job.seq, job.created_at = seq, tx.now
        job.due_at = job.due_at or tx.now
        if job.notes and (job.notes.reply or job.notes.gathers):  # children inherit the host
            job.notes.host_id = job.notes.host_id or tx.reply_host_id
        if job.notes and job.notes.reply:
            tx.stale_replies.append(job.id)
    admit(tx, jobs, by_id)
    tx.accepted += len(jobs)


def _drop_repeats(
    tx: Transaction, jobs: list[Job], by_id: dict[str, Job], refused: dict[int, str]
) -> dict[int, Job]:
    by_id |= tx.by_id(job.id for job in jobs)
    rows.with_args(tx.db, list(by_id.values()))
    kept = {}
    for index, job in enumerate(jobs):
        first = by_id.setdefault(job.id, job)
        if first is job:
            kept[index] = job
        elif _wants_reply(job) and not _may_read_reply(tx, job, first):
            refused[index] = (
                f"the id {quoted(job.id)} belongs to a job that this user did not drop, so its "
                "reply is closed to this user; use a new id"
            )
        elif same_options(first, job) and same_args(first.args or "", job.args or ""):
            if _wants_reply(job) and not _wants_reply(first):
                _add_reply(tx, first)
            elif first.finished_at:  # the sender may have lost or removed the reply
                tx.update_reply(first)
        else:
            refused[index] = (
                f"the id {quoted(job.id)} belongs to a different job; use a new one, or repeat "
                "that job's args and fields exactly"
            )
    return kept


def _wants_reply(job: Job) -> bool:
    return job.notes is not None and job.notes.reply


def _may_read_reply(tx: Transaction, repeat: Job, first: Job) -> bool:
    return tx.catalog.share_replies or repeat.dropped_by in (None, first.dropped_by)


def _add_reply(tx: Transaction, job: Job) -> None:
    notes = noted(job)
    notes.reply = True
    if job.seq:  # else it came in the same batch, and is yet to be stored
        notes.host_id = tx.reply_host_id
        tx.touch(job)
        tx.update_reply(job)
        if host := tx.hosts.holder(job.queue, job.seq):
            tx.recall(host, [job.seq])


def _merge_unique(
    tx: Transaction, kept: dict[int, Job], by_id: dict[str, Job], refused: dict[int, str]
) -> None:
    keyed = {index: job for index, job in kept.items() if job.unique_key}
    if not keyed:
        return
    stored = tx.find(
        "WHERE open_key IN ?",
        list({job.unique_key for job in keyed.values()}),
    )
    # A held job may have started since the last commit.
    unstarted = [job for job in stored if not tx.hosts.holder(job.queue, job.seq)]
    firsts = {(job.task, job.unique_key): job for job in rows.with_args(tx.db, unstarted)}
    for index, job in keyed.items():
        first = firsts.setdefault((job.task, job.unique_key), job)
        if first is job:
            continue
        alike = needs_of(first) == needs_of(job) and first.lock_key == job.lock_key
        if alike and same_args(first.args or "", job.args or ""):
            notes = noted(job)
            notes.merged_into, notes.expires_at, job.unique_key = first.id, None, None
            by_id[first.id] = first
        else:
            refused[index] = (
                f"unique: job {first.id} has the key {quoted(job.unique_key)} and has not started, "
                "but its args, after or lock differ; use another key"
            )


def _check_after(
    tx: Transaction, kept: dict[int, Job], by_id: dict[str, Job], refused: dict[int, str]
) -> None:
    needy = {job.id: index for index, job in kept.items() if job.notes and needs_of(job)}
    if not needy:
        return
    graph = {id: needs_of(kept[index]) for id, index in needy.items()}
    by_id |= tx.by_id({need for needs in graph.values() for need in needs if need not in by_id})
    absent = {kept[index].id for index in refused if index in kept}
    order = TopologicalSorter(graph)
    try:
        order.prepare()
    except CycleError as error:
        cycle = " -> ".join(error.args[1][:10])
    while ready := order.get_ready():
        order.done(*ready)
        for id in ready:
            index = needy.pop(id, -1)
            for need in graph.get(id, ()):
                if need in absent or need not in by_id:
                    cause = "was rejected" if need in absent else "is unknown; send it first"
                    refused.setdefault(index, f"after: the job {quoted(need)} {cause}")
                    absent.add(id)
    for index in needy.values():
        refused[index] = f"after: it would wait for ever, on a cycle: {cycle}"
