"""The job record: one shape for --json, replies, callbacks, HTTP and Python."""

from datetime import UTC, datetime

from msgspec import Raw, Struct, field
from msgspec.json import encode

from workerd.core.job import Background, Error, Job, State
from workerd.core.request import Rejection

NULL = Raw(b"null")
_NULL_BY_DEFAULT = field(default_factory=lambda: NULL)  # a JSON schema cannot hold a Raw default


class Record(Struct, kw_only=True):
    id: str
    task: str | None
    queue: str | None = None
    tenant: str | None = None
    args: Raw = _NULL_BY_DEFAULT
    state: str
    priority: int = 0
    attempts: int = 0
    result: Raw = _NULL_BY_DEFAULT
    result_omitted: str | None = None  # why a job that succeeded has no result
    error: Raw = _NULL_BY_DEFAULT
    progress: Raw = _NULL_BY_DEFAULT
    background: list[Background] | None = None  # processes that it left running
    pid: int | None = None
    host: str | None = None
    source: str
    merged_into: str | None = None
    revision: str | None = None  # of a job that was sent with `replace`
    created_at: str | None
    due_at: str | None = None
    started_at: str | None = None
    finished_at: str | None = None


class Attempt(Struct, kw_only=True):
    number: int
    outcome: str  # an Ending, or "running"
    pid: int | None
    host: str | None
    started_at: str | None
    finished_at: str | None
    duration: float | None
    error: Raw = _NULL_BY_DEFAULT


def rfc3339(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def raw(text: str | None) -> Raw:
    return NULL if text is None else Raw(text)


def record_of(job: Job) -> Record:
    return Record(
        id=job.id,
        task=job.task,
        queue=job.queue,
        tenant=job.tenant,
        args=raw(job.args),
        state=job.state or "",
        priority=job.priority,
        attempts=job.attempts,
        result=raw(job.result),
        result_omitted=job.notes.result_omitted if job.notes else None,
        error=raw(job.error),
        progress=raw(job.progress),
        background=job.notes.background if job.notes else None,
        pid=job.pid,
        host=job.host,
        source=job.source,
        merged_into=job.notes.merged_into if job.notes else None,
        revision=job.notes.revision if job.notes else None,
        created_at=rfc3339(job.created_at),
        due_at=rfc3339(job.due_at),
        started_at=rfc3339(job.started_at),
        finished_at=rfc3339(job.finished_at),
    )


def record_of_rejection(rejection: Rejection, source: str, now: float) -> Record:
    return Record(
        id=rejection.id or "",
        task=rejection.task,
        state=State.FAILED,
        error=Raw(encode(Error("rejected", rejection.reason))),
        source=source,
        created_at=rfc3339(now),
        finished_at=rfc3339(now),
    )
