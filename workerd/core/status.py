"""The parts of a daemon's status, as `workerd status --json` and the HTTP API give them."""

from msgspec import Struct

from workerd.core.job import BackgroundProcess


class PoolStatus(Struct, kw_only=True):
    min: int
    max: int
    workers: int
    busy: int
    problem: str | None


class WorkerStatus(Struct, kw_only=True):
    pid: int
    pool: str
    runs: str  # plain, async or command
    state: str  # starting, idle or busy
    job: str | None
    task: str | None
    running: int  # jobs; only a worker for async jobs has several
    seconds: float  # since its job, or its idleness, began
    jobs_done: int
    memory: int


class Death(Struct, kw_only=True):
    """A worker that died, or that was ended for a timeout or for its memory."""

    at: str | None
    pid: int | None
    pool: str
    cause: str
    job: str | None  # one that it had
    task: str | None


class BackgroundStatus(Struct, kw_only=True):
    """The processes that a job has left running."""

    job: str
    task: str
    pool: str
    seconds: float  # since the job ended
    processes: list[BackgroundProcess]
