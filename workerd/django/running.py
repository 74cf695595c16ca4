"""The `django.tasks` backend: the side that runs a task in a worker."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import Callable, Iterator
from traceback import format_exception
from typing import Any

from django.utils import timezone

from workerd.api.context import Ended, Terminated, TurnOver, current_job
from workerd.api.typed import Misfit
from workerd.core.arguments import pack, signature_of
from workerd.django import lifecycle
from workerd.django.enqueued import as_enqueued
from workerd.django.framework import (
    Task,
    TaskContext,
    TaskResult,
    TaskResultStatus,
    signals,
)
from workerd.django.results import error_of, result_of, update
from workerd.django.values import values_of

_TYPE_ERROR = "builtins.TypeError"  # what Django's own backends raise for a value that does not fit


def runnable(task: Task) -> Callable[..., Any]:
    """A plain function that runs `task` with Django's context and signals."""
    lifecycle.add_hooks()  # for an app that sets Django up by itself
    # A decorator may add or take arguments, so what is under it says nothing of the call.
    signature = signature_of(task.func, follow_wrapped=False)
    sender = type(task.get_backend())
    values = values_of(task)

    def call(result: TaskResult) -> Any:
        context = [TaskContext(task_result=result)] if task.takes_context else []
        try:
            signature.bind(*context, *result.args, **result.kwargs)
            args, kwargs = values.read_call(result.args, result.kwargs)
        except (TypeError, Misfit) as error:
            parameters = ", ".join(signature.parameters)
            misfit = f"args do not fit {task.module_path}({parameters}): {error}"
            raise Ended("rejected", misfit, retry=False, exception_class=_TYPE_ERROR) from None
        return task.func(*context, *args, **kwargs)

    def run(*positional: Any, **named: Any) -> Any:
        result = _started(task, pack(positional, named))
        signals.task_started.send(sender, task_result=result)
        try:
            with _noting_end(result):
                return _keep(result, call(result))
        finally:
            if result.is_finished:
                signals.task_finished.send(sender, task_result=result)

    async def run_async(*positional: Any, **named: Any) -> Any:
        result = _started(task, pack(positional, named))
        await signals.task_started.asend(sender, task_result=result)
        try:
            with _noting_end(result):
                return _keep(result, await call(result))
        finally:
            if result.is_finished:
                await signals.task_finished.asend(sender, task_result=result)

    function = run_async if inspect.iscoroutinefunction(task.func) else run
    function.write_call = values.write_call  # type: ignore[union-attr]  # for a Retry's `args`
    if values.has_typed_call:
        function.workerd_converts = True  # type: ignore[union-attr]
    return function


def _started(task: Task, args: Any) -> TaskResult:
    job = current_job()
    task, enqueued_at = as_enqueued(task, job.meta)
    record = {
        "id": job.id,
        "state": "running",
        "args": args,
        "attempts": job.attempt,
        "host": os.uname().nodename,
        "pid": os.getpid(),
    }
    result = result_of(task, record)
    now = timezone.now()
    update(result, enqueued_at=enqueued_at or now, started_at=now, last_attempted_at=now)
    return result


def _keep(result: TaskResult, value: Any) -> Any:
    try:
        data = values_of(result.task).write_result(value)
    except Misfit as error:
        message = f"the task ran, but its result cannot be kept as JSON: {error}"
        raise Ended("exception", message, retry=False, exception_class=_TYPE_ERROR) from None
    update(result, _return_value=value)
    return data


@contextlib.contextmanager
def _noting_end(result: TaskResult) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not _ends_only_the_turn(error):
            result.errors.append(error_of(_details(error)))
            update(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
        raise
    update(result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())


def _ends_only_the_turn(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_ends_only_the_turn, error.exceptions))
    return isinstance(error, TurnOver)


def _details(error: BaseException) -> dict[str, Any]:
    """As the job's record will have them."""
    if isinstance(error, Ended):
        return error.error
    stopped = isinstance(error, Terminated | asyncio.CancelledError)
    path = None if stopped else _path_of(error)
    return {"exception_class": path, "traceback": "".join(format_exception(error))}


def _path_of(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}"
