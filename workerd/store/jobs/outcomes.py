"""Record what a pool reports about the jobs it holds. A report with a stale token is ignored."""

from collections.abc import Iterable
from random import Random

from msgspec.json import encode
from msgspec.structs import replace

from workerd.core.attempt import Ending, Outcome, ProgressReport, Ticket, verdict
from workerd.core.catalog import Task
from workerd.core.events import INFO, WARNING
from workerd.core.job import Error, Job, Notes, State, WaitsFor, has_expired, noted
from workerd.core.moves import Move
from workerd.core.parsing.values import show_duration
from workerd.store.db import results, rows
from workerd.store.db.database import Row
from workerd.store.jobs import background, unique, waits
from workerd.store.jobs.gates import expire
from workerd.store.jobs.hosts import Host
from workerd.store.jobs.rate_limits import give_back_starts
from workerd.store.jobs.tenant_limits import give_back_tenant_starts
from workerd.store.jobs.transaction import Transaction

_ATTEMPT = (
    "seq",
    "number",
    "outcome",
    "pid",
    "host",
    "started_at",
    "finished_at",
    "error",
    "output",
)
_REPLACE = "ON CONFLICT (seq, number) DO UPDATE SET " + ", ".join(
    f"{name} = coalesce(excluded.{name}, attempts.{name})" for name in _ATTEMPT[2:]
)
_SAME_CHECKPOINT = "SELECT 1 FROM jobs WHERE seq = ? AND saved = ?"
_random = Random()


def record_reports(tx: Transaction, reports: list[ProgressReport]) -> list[ProgressReport]:
    """Returns those that were accepted."""
    host, offset = tx.host, tx.clock_offset
    accepted = [each for each in reports if host.holds(each.ticket)]
    if host.merged_into:
        _note_starts(tx, accepted)
    attempts = []
    checkpoints = {}
    for each, job in zip(accepted, tx.load(each.ticket.seq for each in accepted), strict=True):
        if job.seq not in host.running:
            task = tx.catalog.tasks.get(job.task) or Task()
            host.running[job.seq] = task.on_crash == "fail"
            host.withdrawing.discard(job.seq)
            if job.tenant:  # a reload may give tenants slots while it runs
                host.tenants.setdefault(job.queue, {})[job.seq] = job.tenant
            tx.move(job, Move.START)
            job.attempts = each.ticket.attempts + 1
            job.host = tx.catalog.host
        job.started_at = each.started + offset
        job.pid = each.pid
        if each.progress is not None:
            job.progress = each.progress
            tx.update_reply(job)
        if each.saved is not None:
            checkpoints[job.seq] = each.saved
        if each.output is not None:
            row = (job.seq, job.attempts, "running", job.pid, job.host, job.started_at)
            attempts.append((*row, None, None, each.output))
        tx.touch(job)
    _save_attempts(tx, attempts)
    if checkpoints:
        _save_checkpoints(tx, checkpoints)
    return accepted


def _note_starts(tx: Transaction, news: list[ProgressReport] | list[Outcome]) -> None:
    unsure = tx.host.merged_into
    starts = {
        each.ticket.seq: each.started + tx.clock_offset
        for each in news
        if each.ticket.seq in unsure
    }
    if starts:
        unsure.difference_update(starts)
        unique.unmerge_late_jobs(tx, starts)


def _save_checkpoints(tx: Transaction, checkpoints: dict[int, str]) -> None:
    """They may be large, so they are no part of a loaded job."""
    for job in tx.load(checkpoints):
        notes = job.notes
        crashed = notes and (notes.crashes or notes.losses)
        if notes and crashed and not tx.db.rows(_SAME_CHECKPOINT, job.seq, checkpoints[job.seq]):
            notes.crashes = notes.losses = 0  # it gets somewhere between crashes
            tx.touch(job)
    tx.db.update("jobs", ("seq", "saved"), list(checkpoints.items()))


def record_outcomes(tx: Transaction, outcomes: list[Outcome]) -> None:
    host = tx.host
    name = tx.catalog.host
    offset = tx.clock_offset
    if host.merged_into:
        _note_starts(tx, [each for each in outcomes if host.holds(each.ticket)])
    successes, attempts, others = [], [], []
    # A loaded job must change through its object, or later rules would see it as it was.
    eventful = host.running.keys() | host.cancelling | host.recalled | tx.loaded.keys()
    counts: dict[str, int] = {}
    for outcome in outcomes:
        ticket = outcome.ticket
        if not host.holds(ticket):
            continue
        seq = ticket.seq
        special = ticket.notes or ticket.attempts or outcome.progress or seq in eventful
        large = outcome.result is not None and len(outcome.result) > results.LARGE
        if special or large or outcome.result_omitted or outcome.ending is not Ending.SUCCEEDED:
            others.append(outcome)
            continue
        del host.held[ticket.queue][seq]
        counts[ticket.queue] = counts.get(ticket.queue, 0) + 1
        started = outcome.started + offset
        ended = outcome.ended + offset
        successes.append((seq, started, ended, outcome.pid, outcome.result))
        tx.succeeded.append(ticket)
        tx.finished.append(ticket.id)
        if outcome.output:
            row = (seq, 1, "succeeded", outcome.pid, name, started, ended, None, outcome.output)
            attempts.append(row)
    rows.update_succeeded(tx.db, successes, name)
    for queue, count in counts.items():
        tx.tally[State.QUEUED, queue] -= count
        tx.tally[State.SUCCEEDED, queue] += count
    for outcome, job in zip(others, tx.load(each.ticket.seq for each in others), strict=True):
        job.host = name
        attempts += _conclude(tx, host, job, outcome, offset)
    _save_attempts(tx, attempts)


def _save_attempts(tx: Transaction, attempts: list[Row]) -> None:
    latest = {row[:2]: row for row in attempts}
    tx.db.insert("attempts", _ATTEMPT, list(latest.values()), on_conflict=_REPLACE)


def _conclude(tx: Transaction, host: Host, job: Job, outcome: Outcome, offset: float) -> list[Row]:
    """End one attempt, and move its job on. Returns the attempt's row, if it needs one."""
    task = tx.catalog.tasks.get(job.task) or Task()
    if host.running.get(job.seq):  # the promise it started under outlasts a reload
        task = replace(task, on_crash="fail")
    succeeded = outcome.ending is Ending.SUCCEEDED
    state, wait = verdict(task, Notes() if succeeded else noted(job), outcome, _random)
    would_go_on = state in (State.QUEUED, State.SCHEDULED)
    is_outdated = would_go_on and job.notes and job.notes.replaced  # just as it started
    if is_outdated or (would_go_on and job.seq in host.cancelling):
        state = State.CANCELLED
    host.let_go(job.queue, job.seq)
    job.attempts = outcome.ticket.attempts + 1
    job.pid = outcome.pid
    job.started_at = outcome.started + offset
    ended = outcome.ended + offset
    job.progress = outcome.progress or job.progress
    tx.set_result(job, outcome.result if succeeded else None)
    if outcome.result_omitted:
        noted(job).result_omitted = outcome.result_omitted
    if outcome.next_args:  # apart from `args`, which a repeat of the job is compared with
        tx.db.update("jobs", ("seq", "next_args"), [(job.seq, outcome.next_args)])
    error = encode(outcome.error).decode() if outcome.error else None
    if not is_outdated:  # whose error names its replacement
        job.error = error
    if outcome.waits and state is State.QUEUED:
        waits.suspend(tx, job)
    elif state is State.QUEUED or state is State.SCHEDULED:
        rerun = outcome.ending in (Ending.CRASH, Ending.INTERRUPTED)
        if not rerun:
            job.due_at = tx.now + wait
        tx.move(job, Move.REQUEUE if state is State.QUEUED else Move.BACK_OFF, front=rerun)
        if outcome.ending is not Ending.YIELDED:
            tx.note(INFO, "job will run again", job, wait=show_duration(wait))
    else:
        tx.end(job, state, at=ended)
        if outcome.error and state is State.FAILED:
            tx.note(WARNING, "job failed", job, attempts=job.attempts, error=outcome.error.message)
    if succeeded and not outcome.output:
        return []
    row = (job.seq, job.attempts, str(outcome.ending), job.pid, job.host, job.started_at, ended)
    return [(*row, error, outcome.output)]


def release(tx: Transaction, tickets: Iterable[Ticket]) -> None:
    """Put jobs that never started back at the front of their queues."""
    held = list(filter(tx.host.holds, tickets))
    _release(tx, tx.host, [ticket.seq for ticket in held])
    give_back_starts(tx, held)
    give_back_tenant_starts(tx, held)


def release_claim(tx: Transaction, token: int) -> None:
    """Undo a claim that may have committed, though its commit reported an error."""
    held = tx.host.held.values()
    _release(tx, tx.host, [seq for each in held for seq in each if each[seq] == token])


def _release(tx: Transaction, host: Host, seqs: list[int]) -> None:
    for job in tx.load(seqs):
        if job.seq in host.running:  # marked ahead of a start that never came
            job.attempts -= 1
            job.started_at = job.started_at if job.attempts else None
        if job.seq in host.cancelling or job.seq in host.withdrawing:
            tx.end(job, State.CANCELLED)
        elif job.lock_turn:
            tx.wait(job, WaitsFor.LOCK)
        elif job.state == State.QUEUED and not job.notes:
            tx.put_back(job)
        elif job.state == State.QUEUED and has_expired(job.notes, tx.now):
            expire(tx, job)
        else:
            tx.move(job, Move.REQUEUE, front=True)
        host.let_go(job.queue, job.seq)


def recover(tx: Transaction, host: Host, cause: str = "its daemon died while it ran") -> None:
    """Take back everything that a dead daemon held."""
    background.recover(tx, host)
    _release(tx, host, [s for held in host.held.values() for s in held if s not in host.running])
    error = Error("interrupted", cause)
    attempts = []
    for job in tx.load(list(host.running)):
        ticket = Ticket(job.seq, job.id, job.task, None, job.attempts - 1, 0, 0, None, None)
        started = job.started_at or tx.now
        outcome = Outcome(
            ticket, Ending.INTERRUPTED, started, tx.now, job.pid, error=error, lost=True
        )
        attempts += _conclude(tx, host, job, outcome, 0)
    _save_attempts(tx, attempts)
