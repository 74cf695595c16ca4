"""One attempt at a job: the ticket that starts it, its outcome, and what follows from that."""

from enum import StrEnum
from random import Random
from typing import Any

from msgspec import Struct

from workerd.core.catalog import Task
from workerd.core.job import Background, Error, Notes, State

MAX_CRASHES = 3
MAX_SHARED_DEATHS = 2  # then it runs alone; one death, as by the OOM killer, says nothing
MAX_LOSSES = 10  # a dying daemon is rarely a job's doing, but such a job must still end
MAX_ASKED_RETRIES = 25  # for `Retry` or `retry_on`, in a task that states no `retries`
# To `retry_on`, a job's timeout is a TimeoutError.
_TIMEOUT_CLASSES = frozenset(kind.__name__ for kind in TimeoutError.__mro__)


class Ending(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CRASH = "crash"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    YIELDED = "yielded"


class Ticket(Struct, gc=False):
    """A host's right to run a job once. The store refuses reports whose token is stale."""

    seq: int
    id: str
    task: str
    args: str | None
    attempts: int  # before this one
    priority: int
    due_at: float
    notes: str | None  # without any, its success takes one narrow update
    size: int | None
    lock_turn: int | None = None
    parent: int | None = None
    queue: str = ""
    tenant: str = ""
    place: int = 0  # its tenant's, in the order of turns
    follows: int = 0  # the seq of the job with its lock that must succeed just before it
    token: int = 0
    route: str = ""  # the workers that it is for
    weight: float = 1.0  # the share of a worker that it is expected to take: see `Demand`
    context: dict[str, Any] | None = None  # for the worker, and `current_job()`
    shares: bool = False  # runs beside others in one worker's event loop
    claimed_at: float = 0.0  # by the monotonic clock
    not_before: float = 0.0  # by the store's clock: the time that its queue's rate gave it
    next_start: float = 0.0  # ... and the time after that


class Outcome(Struct, gc=False):
    ticket: Ticket
    ending: Ending
    started: float  # on the monotonic clock
    ended: float
    pid: int | None
    result: str | None = None
    output: bytes | None = None
    error: Error | None = None
    retry: bool | None = None  # the task's own word: True for Retry or Snooze, False for Fail
    delay: float | None = None
    next_args: str | None = None  # for the job's further attempts
    progress: str | None = None  # the last report, if the store has not heard it
    result_omitted: str | None = None
    suspect: bool = False  # it shared a worker that died
    lost: bool = False  # its daemon died
    waits: bool = False  # it has yielded at a sleep, a signal or a gather


class ProgressReport(Struct):
    """News of an attempt that is still running."""

    ticket: Ticket
    started: float
    pid: int | None
    output: bytes | None = None
    progress: str | None = None
    saved: str | None = None


class BackgroundReport(Struct):
    """News of the processes that an attempt left running."""

    seq: int
    background: Background


def verdict(task: Task, notes: Notes, outcome: Outcome, random: Random) -> tuple[State, float]:
    """The job's next state and the wait before it is due. Spends the allowances in `notes`."""
    match outcome.ending:
        case Ending.SUCCEEDED:
            return State.SUCCEEDED, 0
        case Ending.CANCELLED:
            return State.CANCELLED, 0
        case Ending.YIELDED if outcome.retry:
            return _again(task.backoff if outcome.delay is None else outcome.delay)
        case Ending.YIELDED:
            notes.expires_at = None  # it did start in time
            return State.QUEUED, 0
        case Ending.CRASH | Ending.INTERRUPTED:
            return _after_death(task, notes, outcome), 0
    return _after_failure(task, notes, outcome, random)


def _after_death(task: Task, notes: Notes, outcome: Outcome) -> State:
    """Its worker or its daemon went before it ended. That spends none of its `retries`."""
    if outcome.suspect:
        notes.shared_deaths += 1
    if notes.shared_deaths >= MAX_SHARED_DEATHS:
        notes.solo = True
    if outcome.lost:
        notes.losses += 1
    if outcome.ending is Ending.CRASH:
        notes.crashes += 1
    if notes.crashes >= MAX_CRASHES or notes.losses >= MAX_LOSSES or task.on_crash == "fail":
        return State.FAILED
    return State.QUEUED


def _after_failure(
    task: Task, notes: Notes, outcome: Outcome, random: Random
) -> tuple[State, float]:
    """It failed or timed out."""
    asked = outcome.retry
    if outcome.ending is Ending.TIMEOUT and task.retry_on:
        asked = not _TIMEOUT_CLASSES.isdisjoint(task.retry_on)
    allowed = task.retries
    if asked and not allowed and "retries" not in task.stated + task.defaulted:
        allowed = MAX_ASKED_RETRIES
    if asked is False or notes.failures >= allowed:
        return State.FAILED, 0
    notes.failures += 1
    if outcome.delay is None:
        return _again(backoff(task, notes.failures, random))
    if task.builtin == "callback":  # an endpoint's Retry-After must not use up the tries early
        return _again(max(outcome.delay, backoff(task, notes.failures, random)))
    return _again(outcome.delay)


def _again(wait: float) -> tuple[State, float]:
    return (State.SCHEDULED if wait else State.QUEUED), wait


def backoff(task: Task, failures: int, random: Random) -> float:
    """Doubles with each failure. Jitter adds up to a quarter, or at the cap takes that off."""
    wait = task.backoff * 2.0 ** min(failures - 1, 60)
    cap = max(3600, 16 * task.backoff) if task.max_backoff is None else task.max_backoff
    if wait >= cap:
        return cap * random.uniform(0.75, 1)
    return min(wait * random.uniform(1, 1.25), cap)
