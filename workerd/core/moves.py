"""How a job changes state: one table, by its state and by what happens to it."""

from enum import Enum, auto

from workerd.core.job import Job, State, Timer


class Move(Enum):
    DELAY = auto()  # its time has not come
    WAIT = auto()  # something other than time holds it back: see `WaitsFor`
    QUEUE = auto()  # nothing holds it back
    START = auto()
    REQUEUE = auto()  # a host gives it back, unstarted or for another attempt
    BACK_OFF = auto()  # an attempt has failed, and the next is due later
    SUCCEED = auto()
    FAIL = auto()
    CANCEL = auto()
    EXPIRE = auto()
    RETRY = auto()  # an operator gives it a fresh start


MOVES: dict[State | None, dict[Move, State]] = {
    None: {  # not stored yet
        Move.DELAY: State.SCHEDULED,
        Move.WAIT: State.WAITING,
        Move.QUEUE: State.QUEUED,
        Move.SUCCEED: State.SUCCEEDED,  # a verb, which is done at once
        Move.FAIL: State.FAILED,
        Move.CANCEL: State.CANCELLED,  # a job that came with it has replaced it
        Move.EXPIRE: State.EXPIRED,
    },
    State.SCHEDULED: {
        Move.WAIT: State.WAITING,
        Move.QUEUE: State.QUEUED,
        Move.FAIL: State.FAILED,
        Move.CANCEL: State.CANCELLED,
        Move.EXPIRE: State.EXPIRED,
    },
    State.WAITING: {
        Move.DELAY: State.SCHEDULED,
        Move.WAIT: State.WAITING,
        Move.QUEUE: State.QUEUED,
        Move.SUCCEED: State.SUCCEEDED,  # a parent or a merged job, which never runs itself
        Move.FAIL: State.FAILED,
        Move.CANCEL: State.CANCELLED,
        Move.EXPIRE: State.EXPIRED,
    },
    # A short attempt ends before "running" was worth a write, so it ends from here.
    State.QUEUED: {
        Move.WAIT: State.WAITING,  # it was claimed behind its lock's holder, and has come back
        Move.START: State.RUNNING,
        Move.REQUEUE: State.QUEUED,
        Move.BACK_OFF: State.SCHEDULED,
        Move.SUCCEED: State.SUCCEEDED,
        Move.FAIL: State.FAILED,
        Move.CANCEL: State.CANCELLED,
        Move.EXPIRE: State.EXPIRED,
    },
    State.RUNNING: {
        Move.WAIT: State.WAITING,
        Move.REQUEUE: State.QUEUED,
        Move.BACK_OFF: State.SCHEDULED,
        Move.SUCCEED: State.SUCCEEDED,
        Move.FAIL: State.FAILED,
        Move.CANCEL: State.CANCELLED,
    },
    State.SUCCEEDED: {},
    State.FAILED: {Move.RETRY: State.WAITING},
    State.CANCELLED: {Move.RETRY: State.WAITING},
    State.EXPIRED: {Move.RETRY: State.WAITING},
}

ENDING_MOVES = {
    State.SUCCEEDED: Move.SUCCEED,
    State.FAILED: Move.FAIL,
    State.CANCELLED: Move.CANCEL,
    State.EXPIRED: Move.EXPIRE,
}


class IllegalMove(Exception):
    """A fault in workerd: a rule tried a move that the table does not have."""


def state_after(job: Job, move: Move) -> State:
    try:
        return MOVES[job.state][move]
    except KeyError:
        raise IllegalMove(f"job {job.id} is {job.state or 'new'}, so cannot {move.name}") from None


def timer_of(job: Job) -> tuple[Timer | None, float | None]:
    """The timer that a job needs in the state that it has just entered, and its time."""
    # A merged job ends with the first, whatever its own times.
    expires_at = job.notes.expires_at if job.notes and not job.notes.merged_into else None
    if job.state is State.SCHEDULED and not (expires_at and expires_at <= job.due_at):
        return Timer.DUE, job.due_at
    if expires_at and job.state in (State.SCHEDULED, State.WAITING, State.QUEUED):
        return Timer.EXPIRY, expires_at
    return None, None
