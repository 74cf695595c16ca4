"""Run one attempt of a job, and turn however it ends into a frame."""

from __future__ import annotations

import json
from contextlib import ExitStack

from workerd.api import hooks
from workerd.api.context import CURRENT, Ended, RunningJob, Terminated, TurnOver
from workerd.core.jsontext import check_limits, encode
from workerd.core.parsing.values import too_slow
from workerd.protocol import wire
from workerd.worker.calling import refuse_generator
from workerd.worker.failures import failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable
    from typing import Any

    from workerd.worker.tasks import Task

_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]  # `loads`, less its checks
_NO_RESULT = (wire.SUCCEEDED, b"")


class Attempts:
    def __init__(self, limits: dict[str, int]) -> None:
        self._size, self._nesting = limits["result"], limits["nesting"]
        self._loop: AbstractEventLoop | None = None

    @property
    def loop(self) -> AbstractEventLoop:
        """One for the worker's life, so that async tasks can keep connections."""
        if self._loop is None or self._loop.is_closed():
            import asyncio

            self._loop = asyncio.new_event_loop()
        return self._loop

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def run_hooks(self, functions: list[Callable[[], object]]) -> None:
        for hook in functions:
            if hasattr(type(returned := hook()), "__await__"):
                self.loop.run_until_complete(_awaited(returned))

    def run(self, task: Task, job: RunningJob, args: str) -> tuple[int, bytes]:
        CURRENT.set(job)
        try:
            if hooks.AROUND and not task.is_command:
                with _around(job):
                    return self._call(task, args)
            return self._call(task, args)
        except BaseException as error:
            return _ending(task, args, error)

    def _call(self, task: Task, args: str) -> tuple[int, bytes]:
        try:
            result = task.run(_scan(args, 0)[0])
            if result is None:
                return _NO_RESULT
            if hasattr(type(result), "__await__"):
                result = self.loop.run_until_complete(_awaited(result))
        except TurnOver:  # no error, so hooks do not see it
            return wire.YIELDED, b""
        return self._success(result)

    async def run_shared(self, task: Task, job: RunningJob, args: str) -> tuple[int, bytes]:
        import asyncio

        CURRENT.set(job)
        limit = asyncio.timeout(task.timeout)
        try:
            with _around(job):
                try:
                    async with limit:
                        return self._success(await task.run(_scan(args, 0)[0]))
                except TurnOver:
                    return wire.YIELDED, b""
        except BaseException as error:
            if limit.expired():
                return failure(Ended("timeout", too_slow(task.timeout)))
            return _ending(task, args, error)

    def _success(self, result: Any) -> tuple[int, bytes]:
        try:
            return wire.SUCCEEDED, check_limits(encode(result), self._size, self._nesting)
        except ValueError as error:
            refuse_generator(result)
            message = f"the task ran, but its result cannot be kept as JSON: {error}"
            raise Ended("exception", message, retry=False) from None


async def _awaited(awaitable: Any) -> Any:
    return await awaitable


def _around(job: RunningJob) -> ExitStack:
    with ExitStack() as stack:
        for hook in hooks.AROUND:
            stack.enter_context(hook(job))
        return stack.pop_all()


def _ending(task: Task, args: str, error: BaseException) -> tuple[int, bytes]:
    if isinstance(error, Terminated):
        raise error
    if task.python and isinstance(error, TypeError):
        error = task.python.explain(_scan(args, 0)[0], error)
    return failure(error)
