"""Asyncio tasks reach their steps in any order once they have waited, so they cannot share a name.

Until then they run in the order of their creation, which a replay repeats. A lock or a semaphore
keeps that order, so a first wait for one of those does not count.
"""

from __future__ import annotations

import asyncio
import itertools
import math
from contextvars import ContextVar
from types import CoroutineType
from weakref import WeakKeyDictionary

from workerd.api.context import CURRENT
from workerd.api.steps.journal import shared_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from workerd.core.steps import Key

    Task = asyncio.Task[Any]

_LETS_TASKS_GO_IN_ORDER = (asyncio.Lock.acquire.__code__, asyncio.Semaphore.acquire.__code__)
_clock = itertools.count()


class _Branch:
    """What is known of one asyncio task."""

    def __init__(self, parent: _Branch | None) -> None:
        self.parent = parent
        self._first_wait = math.inf  # by `_clock`; a step counts as a wait
        self._parents_first_wait: float = parent._first_wait if parent else math.inf

    def note_wait(self, *_: object) -> None:
        self._first_wait = min(self._first_wait, next(_clock))

    def lineage(self) -> Iterator[_Branch]:
        branch: _Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    def first_wait_beside(self, other: _Branch) -> float:
        """Its own, or that of a task that it comes from and `other` does not."""
        first_wait, common = self._first_wait, {None, *other.lineage()}
        for branch in self.lineage():
            if branch.parent in common:
                break
            first_wait = min(first_wait, branch._parents_first_wait)
        return first_wait


_branches: WeakKeyDictionary[Task, _Branch] = WeakKeyDictionary()
_PARENT: ContextVar[_Branch | None] = ContextVar("workerd.branch", default=None)


class AsyncioTasks:
    def __init__(self) -> None:
        self._last_uses: dict[tuple[str, str], tuple[Task, int]] = {}  # by kind and name

    def note_use(self, key: Key) -> None:
        """Raises Fail unless the name's last use must have come before this one."""
        task, now = asyncio.current_task(), next(_clock)
        assert task
        branch = _enter(task)
        other, used_at = self._last_uses.get(key[:2], (task, now))
        if other is not task:
            was_awaited = other.done() and branch in _branches[other].lineage()
            if not was_awaited and branch.first_wait_beside(_branches[other]) < used_at:
                raise shared_name(key, "asyncio tasks")
        self._last_uses[key[:2]] = (task, now)
        branch.note_wait()


def track(loop: asyncio.AbstractEventLoop) -> None:
    """From now on. In any other loop, a task is seen only from its first step."""
    apps_factory: Any = loop.get_task_factory()

    def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Task:
        parent = CURRENT.get(None) and asyncio.current_task(loop)
        if parent:
            _enter(parent)
        if apps_factory:
            task: Task = apps_factory(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        if parent:
            _branch_of(task)
        return task

    loop.set_task_factory(create_task)


def _enter(running: Task) -> _Branch:
    """The tasks that it creates from now on know their parent."""
    branch = _branch_of(running)
    _PARENT.set(branch)
    return branch


def _branch_of(task: Task) -> _Branch:
    branch = _branches.get(task)
    if branch is None:
        branch = _branches[task] = _Branch(_PARENT.get())
        task.get_loop().call_soon(_after_its_start, task, branch)
    return branch


def _after_its_start(task: Any, branch: _Branch) -> None:
    if task._fut_waiter and _innermost_code(task.get_coro()) in _LETS_TASKS_GO_IN_ORDER:
        task._fut_waiter.add_done_callback(branch.note_wait)  # which runs after the task does
    else:
        branch.note_wait()


def _innermost_code(coroutine: Any) -> object:
    code = None
    while type(coroutine) is CoroutineType:
        code, coroutine = coroutine.cr_code, coroutine.cr_await
    return code
