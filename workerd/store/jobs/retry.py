"""Give unsuccessful jobs a fresh start. Their attempts stay on record."""

from graphlib import CycleError, TopologicalSorter

from msgspec.json import decode

from workerd.core.events import INFO
from workerd.core.job import UNSUCCESSFUL, Chore, Error, Job, State, WaitsFor, noted
from workerd.core.moves import Move
from workerd.store.db import results
from workerd.store.jobs import follow_ups
from workerd.store.jobs.gates import Need, admit, admit_when_due, find_needs
from workerd.store.jobs.transaction import Transaction

RETRY_RULE = "only a job that failed, was cancelled, expired or waits for its retry can be retried"


def can_be_retried(job: Job) -> bool:
    return job.state in UNSUCCESSFUL or _backs_off(job)


def _backs_off(job: Job) -> bool:
    """A scheduled job that has never started waits for a time that its submitter chose."""
    return job.state == State.SCHEDULED and job.attempts > 0


def retry_jobs(tx: Transaction, jobs: list[Job]) -> dict[str, str]:
    """Each `can_be_retried`. Returns, by id, why some were not."""
    ended = [job for job in jobs if job.state in UNSUCCESSFUL]
    needs = find_needs(tx, (id for job in ended for id in _after(job)))
    refused = obstacles(ended, needs)
    jobs = [job for job in jobs if job.id not in refused]
    ended = [job for job in ended if job.id not in refused]
    for job in jobs:
        tx.note(INFO, "job retried", job)
    backing_off = list(filter(_backs_off, jobs))
    for job in backing_off:
        job.due_at = tx.now
    admit_when_due(tx, backing_off)
    reopen(tx, ended)
    admit(tx, ended, needs)
    return refused


def reopen(tx: Transaction, jobs: list[Job]) -> None:
    """They are left waiting, for the caller to admit."""
    for job in filter(follow_ups.is_owed, jobs):  # the end is told before it is undone
        follow_ups.make_jobs(tx, [job])
    keys = [job.result_key for job in jobs if job.result_key]
    for job in jobs:
        notes = noted(job)
        notes.failures = notes.crashes = notes.losses = 0
        notes.expires_at = notes.merged_into = notes.result_omitted = None
        notes.replaced = False
        job.finished_at = job.error = None
        job.result = job.result_key = job.result_size = None
        job.due_at = tx.now
        tx.move(job, Move.RETRY)
        job.waits_for = WaitsFor.AFTER
    results.drop_unused(tx.db, keys)


def obstacles(jobs: list[Job], needs: dict[str, Need]) -> dict[str, str]:
    """By id, why some of these unsuccessful jobs would come to nothing if all were retried."""
    by_id = {job.id: job for job in jobs}
    graph = {job.id: [id for id in _after(job) if id in by_id] for job in jobs}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:  # an id was used again, for a job that waits for the first one's
        cycle = dict.fromkeys(error.args[1], "it would wait for ever, on a cycle")
        return cycle | obstacles([job for job in jobs if job.id not in cycle], needs)
    found: dict[str, str] = {}
    for job in map(by_id.__getitem__, order):
        if job.notes and job.notes.invalid:
            found[job.id] = "it was rejected; put it right and send it again"
        elif _was_replaced(job):
            found[job.id] = "a newer job has taken its place; submit it again if it is to run"
        elif job.notes and job.notes.stage is Chore.REMOVE:
            found[job.id] = "its retention is over, and its children are being removed"
        for id in _after(job):
            if id not in needs:
                found[job.id] = f"it runs after job {id}, which is no longer kept"
            elif needs[id].state in UNSUCCESSFUL and (id in found or id not in by_id):
                found[job.id] = f"it runs after job {id}, which is {needs[id].state}; retry both"
    return found


def _was_replaced(job: Job) -> bool:
    if job.state is not State.CANCELLED or not job.error:
        return False
    return decode(job.error, type=Error).kind == "replaced"


def _after(job: Job) -> list[str]:
    return (job.notes.after if job.notes else None) or []
