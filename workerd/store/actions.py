"""What an operator or a remote caller can ask of the store.

The daemon runs these for the control socket; with no daemon, the command runs them itself.
Each takes JSON-like arguments, and raises UsageError only before it has changed anything.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec.json import encode

from workerd.core.errors import UsageError, printable, unknown
from workerd.core.events import INFO, Event
from workerd.core.job import Job, State
from workerd.core.request import Rejection, decode
from workerd.core.validate import Validator
from workerd.store import submit
from workerd.store.db.results import records_of
from workerd.store.jobs import signals
from workerd.store.jobs.cancel import can_be_cancelled, cancel_jobs, withdraw_jobs
from workerd.store.jobs.retry import RETRY_RULE, can_be_retried, retry_jobs
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules import by_hand

MOST_IDS = 500  # that one transaction cancels or retries
# A queue's jobs, and its pause, may outlive its place in the catalog.
_STORED_QUEUE = """
    SELECT 1 FROM counts WHERE queue = ? AND jobs > 0
    UNION ALL SELECT 1 FROM queues WHERE name = ? AND paused = 1
"""
_SEQS_BY_ID = "SELECT id, seq FROM jobs WHERE id IN ?"


def act_on_some(
    tx: Transaction,
    op: str,
    args: dict[str, Any],
    so_far: dict[str, Any] | None,
    ids: list[str] | None,
) -> tuple[dict[str, Any], list[str]]:
    """One transaction's share of a cancel or a retry: the answer so far, and the ids left.

    The first call has None for both.
    """
    if ids is None:
        ids = _oldest_first(tx, args["ids"])
    answer = ACTIONS[op](tx, **args | {"ids": ids[:MOST_IDS]})
    if so_far:
        answer["done"] = so_far["done"] + answer["done"]
        answer["skipped"] = so_far["skipped"] | answer["skipped"]
    return answer, ids[MOST_IDS:]


def _oldest_first(tx: Transaction, ids: list[str]) -> list[str]:
    """So that a job is retried no later than those that run after it."""
    if len(ids) <= MOST_IDS:
        return ids
    seqs = dict(tx.db.rows(_SEQS_BY_ID, list(map(printable, ids))))
    return sorted(dict.fromkeys(ids), key=lambda id: seqs.get(id, 0))


def _choose(
    tx: Transaction, ids: list[str], state: str | None, fits: Callable[[Job], bool], rule: str
) -> tuple[list[Job], dict[str, Any]]:
    """A filter listed `ids` as being in `state`. Those that have since left it no longer match."""
    found = tx.by_id(map(printable, ids))
    if state:
        found = {id: job for id, job in found.items() if job.state == state}
        ids = list(found)
    jobs = sorted(filter(fits, found.values()), key=lambda job: job.seq)
    skipped = {
        id: f"it is {found[id].state}; {rule}" if id in found else "no such job"
        for id in ids
        if id not in found or not fits(found[id])
    }
    return jobs, {"done": [job.id for job in jobs], "skipped": skipped}


def cancel(tx: Transaction, ids: list[str], state: str | None = None) -> dict[str, Any]:
    jobs, answer = _choose(tx, ids, state, partial(can_be_cancelled, tx), "it has ended")
    if state == State.QUEUED:
        withdraw_jobs(tx, jobs)
    else:
        cancel_jobs(tx, jobs)
    return answer


def unsure_cancels(tx: Transaction) -> set[int]:
    """Cancelled jobs that a host holds as queued. Each may be lined up, or may have started."""
    unsure = tx.host.cancelling - tx.host.running.keys()
    return unsure.union(*(host.withdrawing for host in tx.hosts.by_id.values()))


def confirm_cancel(tx: Transaction, answer: dict[str, Any], seqs: Iterable[int]) -> dict[str, Any]:
    """The answer of `cancel`, once it is known what became of its unsure jobs."""
    not_cancelled = {
        job.id: job
        for job in tx.load(seqs)
        if job.state != State.CANCELLED and job.seq not in tx.host.cancelling
    }
    missed = {id: _why_too_late(not_cancelled[id]) for id in answer["done"] if id in not_cancelled}
    done = [id for id in answer["done"] if id not in missed]
    return {"done": done, "skipped": answer["skipped"] | missed}


def _why_too_late(job: Job) -> str:
    return f"it is {job.state}; it has ended" if job.finished_at else f"it is {job.state}; it began"


def retry(tx: Transaction, ids: list[str], state: str | None = None) -> dict[str, Any]:
    jobs, answer = _choose(tx, ids, state, can_be_retried, RETRY_RULE)
    refused = retry_jobs(tx, jobs)
    done = [id for id in answer["done"] if id not in refused]
    return {"done": done, "skipped": answer["skipped"] | refused}


def verb(
    tx: Transaction, task: str, arguments: str, source: str, sender: str | None = None
) -> None:
    from workerd.store.verbs import do_verb

    do_verb(tx, task, arguments, source, sender)


def pause(tx: Transaction, queue: str, paused: bool) -> None:
    name = printable(queue)
    if queue not in tx.catalog.queues and not tx.db.rows(_STORED_QUEUE, name, name):
        raise UsageError(unknown("queue", queue, tx.catalog.queues))
    upsert = "ON CONFLICT (name) DO UPDATE SET paused = excluded.paused"
    tx.db.insert("queues", ("name", "paused"), [(queue, int(paused))], on_conflict=upsert)
    tx.work_changed = True
    if paused:
        for host in tx.hosts.by_id.values():
            tx.recall(host, host.held.get(queue, ()))
    tx.events.append(Event(INFO, "queue paused" if paused else "queue resumed", {"queue": queue}))


def start(tx: Transaction, jobs: list[str]) -> list[str]:
    """Submit as an operator, whom `submit: false` does not bind. Returns why any were refused."""
    if len(jobs) > MOST_IDS:
        raise UsageError(f"an operator starts at most {MOST_IDS} jobs at once")
    sent = [submit.Sent([decode(each.encode()) for each in jobs], "operator", tx.now)]
    results = submit.submit(tx, Validator(tx.catalog, trusted=True), sent)
    return [each.reason for each in results if isinstance(each, Rejection)]


def record(tx: Transaction, id: str) -> str | None:
    """A job's record as JSON, for a caller that cannot read the store."""
    jobs = list(tx.by_id([printable(id)]).values())
    return encode(records_of(tx.db, jobs)[0]).decode() if jobs else None


ACTIONS: dict[str, Callable[..., Any]] = {
    "record": record,
    "cancel": cancel,
    "retry": retry,
    "signal": signals.send,
    "start": start,
    "verb": verb,
    "pause": pause,
    "run_schedule": by_hand.run_schedule,
    "pause_schedule": by_hand.pause_schedule,
}
