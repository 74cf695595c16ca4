"""The verbs that act on a job."""

from typing import TypeVar

from msgspec import Raw, Struct

from workerd.core.errors import JobEnded, NotOwned, UsageError, printable, quoted
from workerd.core.job import Job, State
from workerd.core.verbs import Verb
from workerd.store.jobs import refusals, signals
from workerd.store.jobs.cancel import can_be_cancelled, cancel_jobs
from workerd.store.jobs.privacy import may_change
from workerd.store.jobs.refusals import Refusal
from workerd.store.jobs.retry import RETRY_RULE, can_be_retried, retry_jobs
from workerd.store.jobs.transaction import Transaction
from workerd.store.verbs.arguments import read


class _OnJob(Struct, forbid_unknown_fields=True):
    job: str | int


class _Signal(_OnJob):
    name: str
    value: Raw = Raw(b"null")
    id: str | int | None = None


Args = TypeVar("Args", bound=_OnJob)


def signal(tx: Transaction, verbs: list[Verb]) -> None:
    for verb, args, job in _with_own_jobs(tx, verbs, _Signal):
        signal_id = None if args.id is None else str(args.id)
        try:
            if job.notes and job.notes.merged_into:
                _check_owner(verb, signals.receiver(tx, job.id))
            is_new = signals.send(tx, job.id, args.name, bytes(args.value).decode(), signal_id)
        except UsageError as error:
            verb.refusal = error
            continue
        if not is_new:
            reason = f"it has had a signal with the id {quoted(signal_id)}"
            refusals.record(tx, [Refusal((job.id,), verb.task, "ignored", verb.source, reason)])


def cancel(tx: Transaction, verbs: list[Verb]) -> None:
    chosen = {}
    for verb, _, job in _with_own_jobs(tx, verbs, _OnJob):
        if can_be_cancelled(tx, job):
            chosen[job.seq] = job
        elif job.state is not State.CANCELLED:
            verb.refusal = JobEnded(f"job {job.id} has ended as {job.state}, so it is too late")
    cancel_jobs(tx, list(chosen.values()))


def retry(tx: Transaction, verbs: list[Verb]) -> None:
    found = _with_own_jobs(tx, verbs, _OnJob)
    chosen = {job.id: job for _, _, job in found if can_be_retried(job)}
    obstacles = retry_jobs(tx, sorted(chosen.values(), key=lambda job: job.seq))
    for verb, _, job in found:
        if job.id not in chosen:
            verb.refusal = UsageError(f"job {job.id} is {job.state}; {RETRY_RULE}")
        elif job.id in obstacles:
            verb.refusal = UsageError(f"job {job.id}: {obstacles[job.id]}")


def _with_own_jobs(
    tx: Transaction, verbs: list[Verb], shape: type[Args]
) -> list[tuple[Verb, Args, Job]]:
    """Those that name a job which their submitter may change. The others are refused."""
    given = list(read(verbs, shape))
    for verb, args in given:
        verb.target = printable(str(args.job)[:1000])
    jobs = tx.by_id(verb.target for verb, _ in given if verb.target)
    found = []
    for verb, args in given:
        try:
            job = jobs.get(verb.target or "")
            if job is None:
                raise signals.unknown_job(args.job)
            _check_owner(verb, job)
            found.append((verb, args, job))
        except UsageError as error:
            verb.refusal = error
    return found


def _check_owner(verb: Verb, job: Job) -> None:
    if not may_change(verb, job):
        raise NotOwned(f"job {job.id} belongs to another submitter")
