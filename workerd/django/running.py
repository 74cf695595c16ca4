"""The `django.tasks` backend: the side that runs a task in a worker."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator
from traceback import format_exception
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from workerd.api.context import Ended, Fail, current_job
from workerd.django.results import result_of, unpack, update


def runnable(task: Task) -> Callable[..., Any]:
    """A plain function that runs `task` with Django's context and signals."""
    signature, sender = inspect.signature(task.func), type(task.get_backend())

    def prepare(positional: tuple[Any, ...], named: dict[str, Any]) -> tuple[TaskResult, list[Any]]:
        job, now = current_job(), timezone.now()
        record = {"id": job.id, "state": "running", "args": named or list(positional)}
        worker = {"attempts": job.attempt, "host": os.uname().nodename, "pid": os.getpid()}
        result = result_of(task, record | worker)
        update(result, started_at=now, last_attempted_at=now)
        args = [TaskContext(task_result=result)] * task.takes_context + unpack(record["args"])[0]
        try:
            signature.bind(*args, **result.kwargs)
        except TypeError as error:
            parameters = ", ".join(signature.parameters)
            misfit = f"args do not fit {task.module_path}({parameters}): {error}"
            raise Ended("rejected", misfit, retry=False) from None
        return result, args

    def run(*positional: Any, **named: Any) -> Any:
        result, args = prepare(positional, named)
        task_started.send(sender, task_result=result)
        try:
            with _noting_end(result):
                return _keep(result, task.func(*args, **result.kwargs))
        finally:
            if result.is_finished:
                task_finished.send(sender, task_result=result)

    async def run_async(*positional: Any, **named: Any) -> Any:
        result, args = prepare(positional, named)
        async with ThreadSensitiveContext():  # a thread for its queries, as an ASGI request has
            try:
                await task_started.asend(sender, task_result=result)
                with _noting_end(result):
                    return _keep(result, await task.func(*args, **result.kwargs))
            finally:
                if result.is_finished:
                    await task_finished.asend(sender, task_result=result)
                await sync_to_async(connections.close_all)()

    return run_async if inspect.iscoroutinefunction(task.func) else run


def _keep(result: TaskResult, value: Any) -> Any:
    try:
        update(result, _return_value=normalize_json(value))
    except (TypeError, ValueError) as error:
        raise Fail(f"the task ran, but its result cannot be kept as JSON: {error}") from None
    return result._return_value


@contextlib.contextmanager
def _noting_end(result: TaskResult) -> Iterator[None]:
    """A checkpoint that ends the turn is no Exception, and leaves the result unfinished."""
    try:
        yield
    except Exception as error:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        trace = "".join(format_exception(error))
        result.errors.append(TaskError(exception_class_path=path, traceback=trace))
        update(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
        raise
    update(result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())
