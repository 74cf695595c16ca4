"""A job as it is stored, and its states. `moves.py` says how it gets from one to the next."""

import re
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field


class State(StrEnum):
    SCHEDULED = "scheduled"  # not due yet, or between retries
    WAITING = "waiting"  # on other jobs, or in a step: see `WaitsFor`
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


class WaitsFor(StrEnum):
    AFTER = "after"  # the jobs that it names, to succeed
    MERGE = "merge"  # the job that it was merged into, to end
    LOCK = "lock"  # its turn at its lock
    CHILDREN = "children"  # a multi job's, to be made, to end and to be gathered
    SIBLINGS = "siblings"  # its parent, to make the other children: it may run after any of them
    STEP = "step"  # the end of a sleep, a signal or a gather: see `Wait`


class Chore(StrEnum):
    """Work on a job that may take more than one transaction."""

    WAKE = "wake"  # the jobs that wait for it, since it has ended
    ADMIT = "admit"  # it, since its wait may be over
    FOLLOW_UP = "follow_up"  # make its callback and its `on_failure` job
    # The stages of a multi job, in their order:
    RETRY_CHILDREN = "retry_children"
    MAKE_CHILDREN = "make_children"
    ADMIT_CHILDREN = "admit_children"
    CANCEL_CHILDREN = "cancel_children"
    GATHER = "gather"
    REMOVE = "remove"  # its children, and then itself


class Timer(StrEnum):
    """What happens to a job at its `wake_at`."""

    DUE = "due"  # its delay, its back-off or its wait in a step is over
    EXPIRY = "expiry"  # it is too late for it to start
    TIMEOUT = "timeout"  # a multi job's children have had their time


EVERY_HOST = "*"  # where the reply of a job that came through no spool goes
PENDING = frozenset({State.SCHEDULED, State.WAITING, State.QUEUED})
UNSUCCESSFUL = frozenset({State.FAILED, State.CANCELLED, State.EXPIRED})
ENDED = UNSUCCESSFUL | {State.SUCCEEDED}

StepKind = Literal["step", "sleep", "signal", "gather"]
ErrorKind = Literal[
    "exception",
    "exit",
    "timeout",
    "memory",
    "crash",
    "interrupted",
    "dependency",
    "rejected",
    "replaced",
]


class Error(Struct):
    kind: ErrorKind
    message: str
    traceback: str | None = None
    exit_status: int | None = None
    signal: str | None = None
    exception_class: str | None = None  # as `module.Name`


class Callback(Struct):
    url: str
    format: Literal["json", "form"] = "json"

    @property
    def server(self) -> str:
        """The URL's host and port. `urlsplit` would raise for some that callers send."""
        authority = re.split("[/?#]", self.url.partition("://")[2], maxsplit=1)[0]
        return authority.rpartition("@")[2].lower()[:300].replace("\0", "")


class BackgroundState(StrEnum):
    RUNNING = "running"
    EXITED = "exited"  # by themselves
    # Or workerd ended them:
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    STOPPED = "stopped"
    LOST = "lost"  # with the daemon, or the process that watched them


class BackgroundProcess(Struct):
    pid: int
    name: str


class Background(Struct):
    """The processes that one attempt left running when it ended."""

    attempt: int
    host: str
    state: BackgroundState
    processes: list[BackgroundProcess]


class Gathered(Struct):
    """What a multi job has seen of its children while it gathers their records."""

    children: int = 0
    unsuccessful: int = 0
    first_unsuccessful: str = ""
    size: int = 0  # of the records that are stored so far
    too_large: bool = False


class Wait(Struct, omit_defaults=True):
    """A sleep, a wait for a signal or a gather that a job has begun, and not yet finished."""

    kind: StepKind
    name: str
    count: int  # which use of that name it is
    since: float
    until: float | None = None
    attempt: int = 0  # the last that came to it
    is_open: bool = False  # a gather whose children have been set going, and not cancelled since


class Notes(Struct, omit_defaults=True, gc=False):
    """What few jobs have. It is stored as one JSON column, so that the others pay nothing."""

    reply: bool = False
    host_id: str = field(default="", name="home")  # whose spool the reply goes to
    after: list[str] | None = None
    callback: Callback | None = None
    meta: dict[str, str] | None = None
    timing: list[float | None] | None = None  # delay, run_at, expires_in, expires_at, as given
    expires_at: float | None = None
    scheduled_for: float | None = None
    schedule: str = ""  # the row of the schedule that made it
    only_on: str = ""  # the one host that may run it
    failures: int = 0  # retries spent
    crashes: int = 0  # workers that died under it
    losses: int = 0  # daemons that died under it
    shared_deaths: int = 0  # workers that died while it ran beside other jobs
    solo: bool = False  # suspected of those, so it shares no worker
    gathers: bool = False  # a multi job
    stage: Chore | None = None  # ... what it is doing, unless it only waits for its children
    position: int = 0  # ... the seq of the last child that this stage has dealt with
    next_child: int | None = None  # ... the index of the first child that it has yet to make
    holds_children: bool = False  # ... some of which wait for their siblings
    closing: Literal["", "cancel", "timeout"] = ""  # ... why it ends them
    gathered: Gathered | None = None
    needs_too_large: bool = False  # the results of `after` are not handed to it
    follow_up_owed: bool = False
    merged_into: str | None = None
    revision: str | None = None  # it was sent with `replace`
    replaced: bool = False  # a newer job has taken its place, so it gets no further attempt
    invalid: bool = False  # only the record of a rejection, which must never run
    result_omitted: str | None = None  # why a job that succeeded has no result
    background: list[Background] | None = None
    deliveries: list[str] | None = None  # the ids of the jobs that send its callback
    signals: int = 0  # how many it has been sent
    waits: dict[str, Wait] | None = None


class Job(Struct, gc=False):
    """One row of the jobs table. Times are Unix seconds; JSON values are kept as text."""

    id: str
    task: str
    queue: str
    priority: int
    source: str
    args: str | None  # None when loaded, if large: see `size`
    notes: Notes | None = None
    due_at: float = 0.0
    created_at: float = 0.0
    seq: int = 0
    state: State | None = None  # None until it is stored
    waits_for: WaitsFor | None = None
    size: int | None = None  # of arguments that are stored apart
    needs_size: int | None = None  # of the results that it is handed, if those are large
    unique_key: str | None = None
    lock_key: str | None = None
    tenant: str | None = None
    parent: int | None = None
    lock_turn: int | None = None  # 0 while it holds its lock, else its place among those who wait
    timer: Timer | None = None
    wake_at: float | None = None  # when its timer fires
    attempts: int = 0
    started_at: float | None = None
    finished_at: float | None = None
    pid: int | None = None
    host: str | None = None
    progress: str | None = None
    error: str | None = None
    result: str | None = None  # None if large: see `store/db/results.py`
    result_key: int | None = None
    result_size: int | None = None  # of a result that is stored apart, once it is whole
    dropped_by: int | None = None  # the uid that may read its reply, beside the daemon and root
    sender: str | None = None  # the token or the database role that sent it, unless an operator's


def is_plain(job: Job) -> bool:
    """Whether no other job and no time can hold it back, so that it is simply queued."""
    return not (job.notes or job.unique_key or job.lock_key)


def has_expired(notes: Notes | None, now: float) -> bool:
    return bool(notes and notes.expires_at and notes.expires_at <= now)


def noted(job: Job) -> Notes:
    if job.notes is None:
        job.notes = Notes()
    return job.notes
