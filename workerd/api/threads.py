"""The work that a job has started in other threads, which Python would wait for before it exits.

That is its non-daemon threads, and what it has submitted to an executor. An executor's own threads
and daemon threads are a library's, and stay.
"""

from __future__ import annotations

import functools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from workerd.api.context import CURRENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PERIOD = 0.002  # between looks
_DROP_ENDED_EVERY = 1024  # a long job must not keep every result
_work: dict[object, set[Callable[[], object]]] = {}  # by job: each says if it is still going
_process_pools: list[Any] = []  # the thread that manages each


def track() -> None:
    """From now on. Only the one who starts a thread knows which job it is for."""
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def tracked_start(thread: Any) -> None:
        job = _job_of_this_thread()
        if _manages_processes(thread):
            _process_pools.append(thread)
            start(thread)
        elif job and not thread.daemon and not _is_executors(thread):
            thread._workerd_job = job
            start(thread)
            _add(job, thread.is_alive)  # only now, or it would count as ended
        else:
            start(thread)

    @functools.wraps(submit)
    def tracked_submit(executor: Any, function: Any, /, *args: Any, **named: Any) -> Any:
        job = _job_of_this_thread()
        if not job or type(executor).__name__ == "InterpreterPoolExecutor":  # it pickles its calls
            return submit(executor, function, *args, **named)
        future = submit(executor, _call_for, job, function, *args, **named)
        _add(job, lambda: not future.done())
        return future

    started: list[Any] = list(filter(_manages_processes, threading.enumerate()))
    _process_pools.extend(each for each in started if not each.pending_work_items)
    threading.Thread.start = tracked_start  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = tracked_submit  # type: ignore[method-assign]


def _call_for(job: object, function: Any, /, *args: Any, **named: Any) -> Any:
    """In an executor's thread: what the call starts in turn is the job's too."""
    thread: Any = threading.current_thread()
    thread._workerd_job = job
    try:
        return function(*args, **named)
    finally:
        thread._workerd_job = None


def _job_of_this_thread() -> object:
    thread = threading.current_thread()
    if thread is threading.main_thread():
        return CURRENT.get(None)
    return getattr(thread, "_workerd_job", None)


def _manages_processes(thread: Any) -> bool:
    return type(thread).__name__.endswith("ExecutorManagerThread")  # loky's too


def _is_executors(thread: Any) -> bool:
    module = sys.modules[ThreadPoolExecutor.__module__]
    return getattr(thread, "_target", None) is module._worker


def _add(job: object, is_going: Callable[[], object]) -> None:
    """Several of the job's threads may do this at once."""
    work = _work.setdefault(job, set())
    work.add(is_going)
    if len(work) % _DROP_ENDED_EVERY == 0:
        work.difference_update([each for each in work.copy() if not each()])


def are_busy(job: object) -> bool:
    work = _work.get(job)
    if work is None:
        return False
    known = work.copy()
    if any(each() for each in known):
        return True
    if not work <= known:  # something has started more, and has then ended
        return True
    del _work[job]
    return False


def wait_for(job: object) -> None:
    """For a job that has the process to itself, and so its process pools too."""
    while (_work and are_busy(job)) or (_process_pools and _pools_are_busy()):
        time.sleep(PERIOD)


def _pools_are_busy() -> bool:
    _process_pools[:] = [thread for thread in _process_pools if thread.is_alive()]
    return any(thread.pending_work_items for thread in _process_pools)
