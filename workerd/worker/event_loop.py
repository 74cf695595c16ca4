"""One event loop for a worker's life, so that async tasks can keep their connections."""

from __future__ import annotations

import contextlib
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task
    from typing import Any

_TIME_TO_FINISH = 0.05  # for what closes a connection or a generator
_TIME_TO_CANCEL = 1.0


class EventLoop:
    def __init__(self) -> None:
        self._loop: AbstractEventLoop | None = None
        self._tracked: AbstractEventLoop | None = None
        self._has_run = False
        self._kept: set[Task[Any]] = set()

    def get(self) -> AbstractEventLoop:
        import asyncio

        if self._loop is None or self._loop.is_closed() or self._loop.is_running():
            self._loop = asyncio.new_event_loop()
        return self._loop

    def adopt(self) -> None:
        """After the app's import, which may have tied clients to a loop."""
        if asyncio := sys.modules.get("asyncio"):
            import warnings

            try:
                with warnings.catch_warnings(action="ignore"):
                    self._loop = asyncio.get_event_loop()
            except RuntimeError:
                asyncio.set_event_loop(self.get())

    def keep_tasks(self) -> None:
        """After the start hooks: what they left running is meant to stay."""
        if self._loop:
            self._kept = sys.modules["asyncio"].all_tasks(self._loop)

    def run(self, awaitable: Any) -> Any:
        import asyncio

        self._has_run = True
        if (loop := self.get()) is not self._tracked:
            from workerd.api.steps import asyncio_tasks

            asyncio_tasks.track(loop)
            self._tracked = loop
        paused = asyncio._get_running_loop()  # in a greenlet, as Playwright's is between calls
        asyncio._set_running_loop(None)
        try:
            return loop.run_until_complete(_awaited(awaitable))
        finally:
            asyncio._set_running_loop(paused)

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def reset(self) -> bool:
        """After a job. Returns False if clients that the app keeps may no longer work."""
        asyncio = sys.modules.get("asyncio")
        if asyncio is None:
            return True
        if self._loop and self._loop.is_running():  # the app's own, in a thread or a greenlet
            return True
        was_closed = self._has_run and self._loop is not None and self._loop.is_closed()
        loop = self.get()
        asyncio.set_event_loop(loop)  # `asyncio.run` leaves none
        if left := asyncio.all_tasks(loop) - self._kept:
            self._wait(left, _TIME_TO_FINISH)
            left = asyncio.all_tasks(loop) - self._kept
        if left:  # as `asyncio.run` does
            names = ", ".join(sorted({_name_of(task) for task in left}))
            print(f"workerd: cancelled asyncio tasks that were left: {names}", file=sys.stderr)
            for task in left:
                task.cancel()
            self._wait(left, _TIME_TO_CANCEL)
        return not (left or was_closed)

    def _wait(self, tasks: set[Task[Any]], seconds: float) -> None:
        import asyncio

        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # a task's, and the job is over
            self.run(asyncio.wait(tasks, timeout=seconds))


async def _awaited(awaitable: Any) -> Any:
    return await awaitable


def _name_of(task: Task[Any]) -> str:
    return str(getattr(task.get_coro(), "__qualname__", task.get_name()))
