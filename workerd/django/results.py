"""Translate between a job and Django's TaskResult."""

import re
from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone

_POSITIONAL = "*"  # no parameter can have this name
_STATUS = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    **dict.fromkeys(("failed", "cancelled", "expired"), TaskResultStatus.FAILED),
}
_RAISED = re.compile(r'^  File ".*\n(?: .*\n)*([\w.<>]+)(?::|$)', re.MULTILINE)


def pack(args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A job's `args`, as any other submitter would write them unless both kinds are given."""
    if _POSITIONAL in kwargs:
        raise TypeError(f"a keyword argument cannot be named {_POSITIONAL!r}")
    return {_POSITIONAL: args, **kwargs} if args and kwargs else args or kwargs


def unpack(packed: Any) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(packed, dict):
        kwargs = dict(packed)
        return list(kwargs.pop(_POSITIONAL, ())), kwargs
    return packed if isinstance(packed, list) else [] if packed is None else [packed], {}


def result_of(task: Task, record: dict[str, Any]) -> TaskResult:
    args, kwargs = unpack(record["args"])
    status = _STATUS.get(record["state"], TaskResultStatus.READY)
    attempts, started = record.get("attempts", 0), _moment(record.get("started_at"))
    failed = record.get("error") or status == TaskResultStatus.FAILED
    result = TaskResult(
        task=task,
        id=record["id"],
        status=status,
        enqueued_at=_moment(record.get("created_at")),
        started_at=started,
        last_attempted_at=started,
        finished_at=_moment(record.get("finished_at")),
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[_error_of(record)] if failed else [],
        # Django counts attempts by this list, and a record names only the last worker.
        worker_ids=[""] * (attempts - 1) + [f"{record['host']}:{record['pid']}"]
        if attempts
        else [],
    )
    update(result, _return_value=record.get("result"))
    return result


def update(result: TaskResult, **changes: Any) -> None:
    for name, value in changes.items():
        object.__setattr__(result, name, value)


def _moment(text: str | None) -> datetime | None:
    if not text:
        return None
    moment = datetime.fromisoformat(text)
    return moment if settings.USE_TZ else timezone.make_naive(moment)


def _error_of(record: dict[str, Any]) -> TaskError:
    """A timeout, crash, cancel or rejection raised nothing, and is shown as JobFailed."""
    error = record.get("error") or {"message": f"the job was {record['state']}"}
    trace = error.get("traceback")
    path = (_RAISED.findall(trace or "") or ["workerd.JobFailed"])[-1]
    return TaskError(
        exception_class_path=path if "." in path else f"builtins.{path}",
        traceback=trace or error["message"],
    )
