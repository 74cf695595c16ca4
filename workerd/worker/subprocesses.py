"""Which of the jobs that share a worker started each subprocess, so that it ends with that job."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import signal
import subprocess
import time
from typing import Any

from workerd.api.context import CURRENT
from workerd.linux import processes
from workerd.protocol import wire

_GRACE = wire.GRACE / 2  # so that the master need not end the whole worker
_PERIOD = 0.01
_jobs: dict[int, object] = {}  # by pid


@functools.cache
def track() -> None:
    """From now on. `asyncio` starts its subprocesses through `Popen` too."""
    start: Any = subprocess.Popen.__init__

    @functools.wraps(start)
    def tracked_start(popen: Any, /, *args: Any, **named: Any) -> None:
        start(popen, *args, **named)
        _jobs.pop(popen.pid, None)  # a pid that is used again
        if job := CURRENT.get(None):
            _jobs[popen.pid] = job

    subprocess.Popen.__init__ = tracked_start  # type: ignore[method-assign, assignment]


def take(job: object) -> list[int]:
    """The pids that a job has started, which are then forgotten."""
    pids = [pid for pid, owner in list(_jobs.items()) if owner is job]
    for pid in pids:
        _jobs.pop(pid, None)
    return pids


async def end(pids: list[int]) -> None:
    """With their descendants: TERM, then KILL."""
    running = list(set(processes.children(os.getpid())).intersection(pids))
    for number in (signal.SIGTERM, signal.SIGKILL):
        running = list({each for pid in running for each in processes.tree(pid)})
        for pid in running:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
        deadline = time.monotonic() + _GRACE
        while running and time.monotonic() < deadline:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(_PERIOD)
            running = list(filter(processes.name_of, running))
