"""Asyncio tasks reach their steps in any order once they have waited, so they cannot share a name.

Until then they run in the order of their creation, which a replay repeats. A first wait for a lock
or a semaphore does not count, as long as that order is kept.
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
    from typing import Any

    from workerd.core.steps import Key

    Task = asyncio.Task[Any]

_ACQUIRING = (asyncio.Lock.acquire.__code__, asyncio.Semaphore.acquire.__code__)
_MOST_ANCESTORS = 32  # a task may start its own successor for ever
_clock = itertools.count()


class _Branch:
    """What is known of one asyncio task. Times are by `_clock`."""

    def __init__(self, parent: _Branch | None) -> None:
        self._created = next(_clock)
        self._first_wait = math.inf  # a step counts as a wait
        # When each was created, and its first wait if that came before it created the next.
        self._ancestors: list[tuple[int, float]] = []
        if parent:
            ancestors = [*parent._ancestors, (parent._created, parent._first_wait)]
            self._ancestors = ancestors[-_MOST_ANCESTORS:]

    def note_wait(self, *_: object) -> None:
        self._first_wait = min(self._first_wait, next(_clock))

    @property
    def _lineage(self) -> list[int]:
        return [*(created for created, _ in self._ancestors), self._created]

    def is_ancestor_of(self, other: _Branch) -> bool:
        return self._created in other._lineage

    def must_follow(self, other: _Branch, used_at: int) -> bool:
        """Whether it gets here after what `other` did then, however long anything takes."""
        theirs = other._lineage
        waits = [wait for created, wait in self._ancestors if created not in theirs]
        return theirs < self._lineage and used_at < min([self._first_wait, *waits])


_branches: WeakKeyDictionary[Task, _Branch] = WeakKeyDictionary()
_PARENT: ContextVar[_Branch | None] = ContextVar("workerd.branch", default=None)


class AsyncioTasks:
    def __init__(self) -> None:
        self._last_uses: dict[tuple[str, str], tuple[Task, int]] = {}  # by kind and name

    def note_use(self, key: Key) -> None:
        """Raises Fail unless the name's last use must have come before this one."""
        task, now = asyncio.current_task(), next(_clock)
        assert task
        other, used_at = self._last_uses.get(key[:2], (None, now))
        if other is not task:
            branch = _enter(task)
            if other and not _comes_after(branch, other, used_at):
                raise shared_name(key, "asyncio tasks")
            branch.note_wait()
        self._last_uses[key[:2]] = (task, now)


def _comes_after(branch: _Branch, other: Task, used_at: int) -> bool:
    was_awaited = other.done() and branch.is_ancestor_of(_branches[other])
    return was_awaited or branch.must_follow(_branches[other], used_at)


def track(loop: asyncio.AbstractEventLoop) -> None:
    """From now on. In any other loop, a task is seen only from its first step.

    The task factory is left to the app, which may set it at any time, and anyio goes by it.
    """
    create_task = loop.create_task

    def tracked_create_task(coro: Any, **options: Any) -> Task:
        parent = CURRENT.get(None) and asyncio.current_task(loop)
        if not parent:
            return create_task(coro, **options)
        _enter(parent)
        task = create_task(coro, **options)
        _branch_of(task)
        return task

    loop.create_task = tracked_create_task  # type: ignore[method-assign]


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
    if task._fut_waiter and _innermost_code(task.get_coro()) in _ACQUIRING:
        task._fut_waiter.add_done_callback(branch.note_wait)  # which runs after the task does
    else:
        branch.note_wait()


def _innermost_code(coroutine: Any) -> object:
    code = None
    while type(coroutine) is CoroutineType:
        code, coroutine = coroutine.cr_code, coroutine.cr_await
    return code
