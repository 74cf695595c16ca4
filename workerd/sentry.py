"""Report each job that has failed for good to Sentry: list `workerd.sentry` under `discover`.

The report is made from the job's record, since only the daemon knows which failure is the last, and
a worker that has timed out or crashed can say nothing.
"""

import re
from collections.abc import Iterator
from typing import Any

import sentry_sdk

from workerd.api.context import RunningJob
from workerd.api.hooks import around_job, on_failure, on_worker_exit, on_worker_start

_FRAME = re.compile(r'^[ |]*File "(.+)", line (\d+), in (.+)(?:\n[ |]*    (\S.*))?', re.MULTILINE)
_CHAINED = re.compile(r"^(?:The above exception was|During handling of the above) .*", re.MULTILINE)
_LOGS_EVERY_ATTEMPT = ("django.tasks", "django_tasks")

on_worker_exit(sentry_sdk.flush)


@on_worker_start
def _start() -> None:
    if not sentry_sdk.is_initialized():  # by the app's import
        sentry_sdk.init()


@around_job
def _scope(job: RunningJob) -> Iterator[None]:
    """What the task itself logs or captures is marked with its job, and reaches no other."""
    with sentry_sdk.isolation_scope() as scope:
        scope.set_tags({"task": job.task, "job": job.id})
        scope.add_event_processor(_unless_of_an_attempt)
        yield


def _unless_of_an_attempt(event: Any, hint: Any) -> Any:
    return None if event.get("logger") in _LOGS_EVERY_ATTEMPT else event


@on_failure
def _report(record: dict[str, Any]) -> None:
    error = record["error"]
    if error["kind"] == "dependency":  # the job that it waited for has a report of its own
        return
    with sentry_sdk.new_scope() as scope:
        scope.set_tags({"task": record["task"], "job": record["id"], "queue": record["queue"]})
        sentry_sdk.capture_event(_event(record, error))
    sentry_sdk.flush()  # or a burst of failures would overflow its queue


def _event(record: dict[str, Any], error: dict[str, Any]) -> Any:
    module, _, name = (error.get("exception_class") or error["kind"]).rpartition(".")
    exception = {
        "type": name,
        "module": module or None,
        "value": error["message"].removeprefix(f"{name}: "),
        "mechanism": {"type": "workerd", "handled": False},
    }
    about = ("id", "attempts", "tenant", "host", "source", "created_at", "started_at")
    event = {
        "level": "error",
        "timestamp": record["finished_at"],
        "transaction": record["task"],
        "exception": {"values": [exception]},
        "contexts": {"job": {key: record[key] for key in about}},
        "extra": {"traceback": error.get("traceback")},
    }
    if frames := _frames(error.get("traceback") or ""):
        exception["stacktrace"] = {"frames": frames}
    else:  # or the timeouts of all tasks would be one issue
        event["fingerprint"] = [record["task"], name]
    return event


def _frames(traceback: str) -> list[dict[str, Any]]:
    """Those of the last exception in a chain."""
    return [
        {"filename": file, "abs_path": file, "lineno": int(line), "function": function}
        | ({"context_line": code} if code else {})
        for file, line, function, code in _FRAME.findall(_CHAINED.split(traceback)[-1])
    ]
