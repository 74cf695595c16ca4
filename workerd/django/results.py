"""Translate a job's record into Django's TaskResult."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from workerd.api.client.errors import ResultOmitted
from workerd.api.typed import Misfit
from workerd.core.arguments import spread
from workerd.django.framework import Task, TaskError, TaskResult, TaskResultStatus
from workerd.django.values import values_of

FORMER_POSITIONAL = "*"  # where the jobs of workerd 0.1.0 have their positional arguments
_STATUS = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    **dict.fromkeys(("failed", "cancelled", "expired"), TaskResultStatus.FAILED),
}


class WorkerdResult(TaskResult):
    """A value that was not kept, or does not fit, is its error: `refresh()` copies only values."""

    __slots__ = ()

    @property
    def return_value(self) -> Any:
        value = super().return_value
        if isinstance(value, ResultOmitted | Misfit):
            raise value
        return value


def result_of(task: Task, record: dict[str, Any]) -> TaskResult:
    args, kwargs = _call_of(record["args"])
    status = _STATUS.get(record["state"], TaskResultStatus.READY)
    started = _moment(record.get("started_at"))
    error = record.get("error")
    if not error and status == TaskResultStatus.FAILED:
        error = {"message": f"the job was {record['state']}"}
    result = WorkerdResult(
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
        errors=[error_of(error)] if error else [],
        worker_ids=_worker_ids(record),
    )
    update(result, _return_value=_value_of(task, record))
    return result


def _value_of(task: Task, record: dict[str, Any]) -> Any:
    if record.get("result_omitted"):
        return ResultOmitted(record)
    try:
        return values_of(task).read_result(record.get("result"))
    except Misfit as misfit:
        return misfit


def update(result: TaskResult, **changes: Any) -> None:
    for name, value in changes.items():
        object.__setattr__(result, name, value)


def error_of(error: dict[str, Any]) -> TaskError:
    """A timeout, crash, cancel or rejection raised nothing, and is shown as JobFailed."""
    return TaskError(
        exception_class_path=error.get("exception_class") or "workerd.JobFailed",
        traceback=error.get("traceback") or error["message"],
    )


def _call_of(args: Any) -> tuple[list[Any], dict[str, Any]]:
    positional, named = spread(args)
    kwargs = dict(named)
    return list(kwargs.pop(FORMER_POSITIONAL, positional)), kwargs


def _worker_ids(record: dict[str, Any]) -> list[str]:
    """Django counts attempts by this list, and a record names only the last worker."""
    if not record.get("attempts"):
        return []
    earlier = ["" for _ in range(record["attempts"] - 1)]
    return [*earlier, f"{record['host']}:{record['pid']}"]


def _moment(text: str | None) -> datetime | None:
    if not text:
        return None
    moment = datetime.fromisoformat(text)
    return moment if settings.USE_TZ else timezone.make_naive(moment)
