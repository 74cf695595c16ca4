"""Run one attempt of a job, and turn however it ends into a frame."""

from __future__ import annotations

import contextvars
import os
import sys
from contextlib import ExitStack

from workerd.api import hooks
from workerd.api.context import CURRENT, Ended, RunningJob, Snooze, Terminated, TurnOver
from workerd.core.jsontext import Omitted, check_limits, encode
from workerd.core.parsing.values import too_slow
from workerd.protocol import wire
from workerd.worker.calling import refuse_generator
from workerd.worker.event_loop import EventLoop
from workerd.worker.failures import deciding_error, end_of_turn, failure, next_args
from workerd.worker.shutdown import exit_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from workerd.worker.tasks import Task

_NO_RESULT = (wire.SUCCEEDED, b"")


class Attempts:
    def __init__(self, limits: dict[str, int]) -> None:
        self._size = limits["result"]
        self._nesting = limits["nesting"]
        self._pid = os.getpid()
        self.loop = EventLoop()

    def run_hooks(self, functions: list[Callable[[], object]]) -> None:
        for hook in functions:
            if hasattr(type(returned := hook()), "__await__"):
                self.loop.run(returned)

    def run(self, task: Task, job: RunningJob, args: str) -> tuple[int, bytes]:
        """In a copy of the context, so that no variable that the job sets outlives it."""
        return contextvars.copy_context().run(self._run, task, job, args)

    def _run(self, task: Task, job: RunningJob, args: str) -> tuple[int, bytes]:
        _begin(job)
        try:
            if hooks.AROUND and not task.is_command:
                with _around(job):
                    return self._call(task, args)
            return self._call(task, args)
        except BaseException as error:
            return self._ending(task, args, error)

    def _call(self, task: Task, args: str) -> tuple[int, bytes]:
        try:
            result = task.run(task.scan(args, 0)[0])
            if result is None:
                return _NO_RESULT
            if hasattr(type(result), "__await__"):
                result = self.loop.run(result)
        except BaseException as error:
            if _ends_the_turn(error):  # no error, so hooks do not see it
                return self._end_turn(task, error)
            raise
        return self.success(result)

    async def run_shared(self, task: Task, job: RunningJob, args: str) -> tuple[int, bytes]:
        """Call it in an asyncio task of its own, which has its own context."""
        import asyncio

        _begin(job)
        limit = asyncio.timeout(task.timeout)
        try:
            with _around(job):
                try:
                    async with limit:
                        return self.success(await task.run(task.scan(args, 0)[0]))
                except BaseException as error:
                    if _ends_the_turn(error):
                        return self._end_turn(task, error)
                    raise
        except BaseException as error:
            if limit.expired():
                return failure(Ended("timeout", too_slow(task.timeout)))
            return self._ending(task, args, error)

    def _end_turn(self, task: Task, error: BaseException) -> tuple[int, bytes]:
        workflow = CURRENT.get()._workflow
        if workflow and issubclass(type(deciding_error(error)), Snooze):
            workflow.on_failure(error)
        return end_of_turn(error, self._next_args(task, error))

    def _ending(self, task: Task, args: str, error: BaseException) -> tuple[int, bytes]:
        if os.getpid() != self._pid:
            exit_fork(error)
        deciding = deciding_error(error)
        if issubclass(type(deciding), Terminated):
            raise deciding
        if workflow := CURRENT.get()._workflow:
            workflow.on_failure(error)
        if task.python and type(error) is TypeError:
            error = task.python.explain(task.scan(args, 0)[0], error)
        try:
            return failure(error, task.retry_on, self._next_args(task, error))
        except Ended as misfit:
            return failure(misfit)

    def _next_args(self, task: Task, error: BaseException) -> str | None:
        args = next_args(error)
        if args is None or not task.python:
            return None
        return self.checked_args(args, task.python.written)

    def checked_args(self, args: Any, written: Callable[[Any], Any] = lambda args: args) -> str:
        """The JSON of the arguments for a job's next attempt."""
        try:
            text = encode(written(args))
            check_limits(text, self._size, self._nesting)
        except (TypeError, ValueError) as misfit:
            message = f"the args for its next attempt cannot be used: {misfit}"
            raise Ended("exception", message, retry=False) from None
        return text

    def success(self, result: Any) -> tuple[int, bytes]:
        if type(result) is Omitted:
            return wire.RESULT_OMITTED, result.reason.encode()
        try:
            try:
                text = encode(result)
            except ValueError:  # it holds types that JSON lacks
                from workerd.api.typed import to_json

                text = encode(to_json(result))
            return wire.SUCCEEDED, check_limits(text, self._size, self._nesting)
        except ValueError as error:
            refuse_generator(result)
            message = f"the task ran, but its result cannot be kept as JSON: {error}"
            raise Ended("exception", message, retry=False) from None


def _begin(job: RunningJob) -> None:
    CURRENT.set(job)
    if decimal := sys.modules.get("decimal"):  # jobs change its variable in place
        decimal.setcontext(decimal.getcontext().copy())


def _around(job: RunningJob) -> ExitStack:
    with ExitStack() as stack:
        for hook in hooks.AROUND:
            stack.enter_context(hook(job))
        return stack.pop_all()


def _ends_the_turn(error: BaseException) -> bool:
    return issubclass(type(deciding_error(error)), TurnOver)
