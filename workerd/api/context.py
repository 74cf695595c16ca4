"""What a running task sees of workerd: its job, and the ways to end an attempt."""

from __future__ import annotations

import json
import os
from contextvars import ContextVar

from workerd.api import transactions
from workerd.core.jsontext import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
    from datetime import datetime, timedelta
    from typing import Any, ParamSpec, Protocol, TypeVar

    from workerd.api.client import Handle
    from workerd.api.steps.workflow import Workflow

    P = ParamSpec("P")
    T = TypeVar("T")
    Later = Coroutine[Any, Any, T]
    Jobs = Iterable[Mapping[str, Any]]
    Duration = float | str | timedelta
    Delay = float | str | bytes | timedelta | datetime | None
    Args = dict[str, Any] | list[Any] | tuple[Any, ...] | None

    class Link(Protocol):
        """The way from a running job to whatever runs it."""

        spool: str

        def progress(self, seq: int, report: str) -> None: ...

        def checkpoint(self, seq: int, saved: str) -> bool:
            """Keep `saved`, and say whether the turn goes on."""

        def workflow_of(self, job: RunningJob) -> Workflow: ...


def _seconds(delay: Delay) -> float | None:
    if delay is None:
        return None
    from workerd.core.parsing.waits import seconds_until

    return seconds_until(delay)


class Retry(Exception):
    """Try the job again, after `delay` or else the task's back-off, and with `args` if given.

    `delay` is a duration, a time, or the value of a Retry-After header.
    """

    def __init__(self, message: str = "", *, delay: Delay = None, args: Args = None) -> None:
        super().__init__(message or "the task asked to be tried again")
        self.delay = _seconds(delay)
        self.next_args = args


class Fail(Exception):
    """Fail the job now, whatever retries it has left."""


class TurnOver(BaseException):
    """Unwinds a task whose turn has ended, as at a wait. `except Exception` lets it pass."""


class Snooze(TurnOver):
    """As `Retry`, but it is no error, and spends no retry. With no `delay`, it waits `backoff`."""

    def __init__(self, delay: Delay = None, *, args: Args = None) -> None:
        super().__init__()
        self.delay = _seconds(delay)
        self.next_args = args


class Terminated(BaseException):
    """The master is ending this worker: a timeout, a cancel or a stop."""


class Ended(Exception):
    """An attempt's failure, as the runner itself words it."""

    def __init__(self, kind: str, message: str, retry: bool | None = None, **more: object) -> None:
        super().__init__(message)
        self.error = {"kind": kind, "message": message, **more}
        self.retry = retry
        self.delay: float | None = None


class RunningJob:
    """The job that `current_job()` returns."""

    __slots__ = ("_context", "_link", "_seq", "_workflow", "attempt", "id", "task")

    def __init__(
        self, link: Link, seq: int, id: str, task: str, attempt: int, context: dict[str, Any] | None
    ) -> None:
        self._link = link
        self._seq = seq
        self._context = context
        self._workflow: Workflow | None = None
        self.id = id
        self.task = task
        self.attempt = attempt

    def _decoded(self, name: str, parse_float: Callable[[str], float] | None = None) -> Any:
        return json.loads((self._context or {}).get(name) or "null", parse_float=parse_float)

    @property
    def saved(self) -> Any:
        """The value of the last checkpoint, or None."""
        return self._decoded("saved")

    @property
    def results(self) -> dict[str, Any]:
        """The results of the jobs named in `after`, by id. ValueError unless all are at hand."""
        return self._results()

    def _results(self, parse_float: Callable[[str], float] | None = None) -> dict[str, Any]:
        if reason := (self._context or {}).get("results_omitted"):
            raise ValueError(reason)
        return self._decoded("results", parse_float) or {}

    @property
    def meta(self) -> dict[str, str]:
        """What the submitter sent beside the arguments, such as a trace context."""
        return self._decoded("meta") or {}

    @property
    def due_at(self) -> float | None:
        """In Unix seconds, the tick or time that the job was scheduled for, if any."""
        return (self._context or {}).get("due_at")

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report how far the job is. Cheap enough to call for every item."""
        report = {"done": done, "total": total, "message": message and str(message)[:500]}
        self._link.progress(self._seq, encode(report))

    def checkpoint(self, value: Any) -> None:
        """Store `value` as `saved`, then end the turn if its slice is spent or the daemon stops.

        Commit first: the value is kept even if the job's own transaction is then rolled back.
        """
        transactions.refuse_inside_atomic("checkpoint")
        saved = encode(value)
        going_on = self._link.checkpoint(self._seq, saved)
        self._context = {**(self._context or {}), "saved": saved}
        if not going_on:
            raise TurnOver

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **named: P.kwargs) -> T:
        """Call `function` and store its value. In later attempts, give that value instead."""
        value: T = self._steps.step(name, function, args, named)
        return value

    def sleep(self, name: str, duration: Duration) -> None:
        """Go on once this much time has passed since the job first came here."""
        self._steps.sleep(name, duration)

    def wait_for(self, name: str, timeout: Duration | None = None, *, type: Any = None) -> Any:
        """The value of the next signal with this name, as `type` if given. Or TimeoutError."""
        return self._steps.wait_for(name, timeout, type)

    def gather(self, name: str, jobs: Jobs, *, return_failures: bool = False) -> list[Any]:
        """Run child jobs, and give their results in order. Raises JobFailed unless told not to."""
        return self._steps.gather(name, jobs, return_failures)

    def astep(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **named: P.kwargs
    ) -> Later[T]:
        return self._steps.branches.step(name, function, args, named)

    def asleep(self, name: str, duration: Duration) -> Later[None]:
        return self._steps.branches.sleep(name, duration)

    def await_for(
        self, name: str, timeout: Duration | None = None, *, type: Any = None
    ) -> Later[Any]:
        return self._steps.branches.wait_for(name, timeout, type)

    def agather(self, name: str, jobs: Jobs, *, return_failures: bool = False) -> Later[list[Any]]:
        return self._steps.branches.gather(name, jobs, return_failures)

    @property
    def _steps(self) -> Workflow:
        return self._workflow or self._link.workflow_of(self)

    def submit(self, task: str, args: Any = None, **fields: Any) -> Handle:
        """Submit another job to the daemon that runs this one."""
        from workerd.api.client.client import Client, local_client

        spool, socket = self._link.spool, os.environ.get("WORKERD_SOCKET")
        client = local_client(socket) if socket and not spool else Client(spool)
        return client.submit(task, args, **fields)


CURRENT: ContextVar[RunningJob] = ContextVar("workerd.job")
STAND_IN: ContextVar[RunningJob] = ContextVar("workerd.stand_in")  # of a task that is just called


def current_job() -> RunningJob:
    job = CURRENT.get(None) or STAND_IN.get(None)
    if job is None:
        raise RuntimeError(
            "current_job() works only inside a running task; "
            "pass the job to a thread as an argument"
        )
    return job
