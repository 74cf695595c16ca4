"""Code to run in each worker: when it starts, when it exits, and around every job."""

from __future__ import annotations

from contextlib import contextmanager

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from contextlib import AbstractContextManager

    from workerd.context import RunningJob

    Hook = Callable[[], object]
    Around = Callable[[RunningJob], Iterator[None]]

START: list[Hook] = []
EXIT: list[Hook] = []
AROUND: list[Callable[[RunningJob], AbstractContextManager[None]]] = []


def on_worker_start(function: Hook) -> Hook:
    """Run after the fork and before the first job: the place to open connections."""
    START.append(function)
    return function


def on_worker_exit(function: Hook) -> Hook:
    """Run when a worker is retired or the daemon stops; not after a crash or a kill."""
    EXIT.append(function)
    return function


def around_job(function: Around) -> Around:
    """Wrap every Python job in a generator that yields once. The job's error is raised there."""
    AROUND.append(contextmanager(function))
    return function
