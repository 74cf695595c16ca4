"""The processes that a job has left running: the children that are no library's helpers."""

from __future__ import annotations

import contextlib
import os
import sys
import time

from workerd.linux import libc, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TIME_TO_EXIT = 0.05  # a program closes its output a moment before it ends


class Children:
    """Made after the start hooks: all that runs by then is a helper."""

    def __init__(self, has_libraries: bool) -> None:
        self._has_libraries = has_libraries
        self._helpers = set(processes.children(os.getpid()))
        self._known_processes = _pids_of(_started_processes())

    def helpers(self) -> list[int]:
        """With their descendants."""
        return [each for pid in self._helpers for each in processes.tree(pid)]

    def left_running(self) -> list[int]:
        if not libc.has_children():
            return []
        children = set(processes.children(os.getpid()))
        self._helpers &= children
        # A fork server's processes are no children of ours.
        has_new_process = bool(_pids_of(_started_processes()) - self._known_processes)
        if self._has_libraries and (children != self._helpers or has_new_process):
            self._find_helpers(children)
        deadline = time.monotonic() + _TIME_TO_EXIT
        while others := sorted(children - self._helpers):
            if not _reap(others[0], max(deadline - time.monotonic(), 0)):
                running = [pid for pid in others if not _reap(pid, 0)]
                return [each for pid in running for each in processes.tree(pid)]
            children = set(processes.children(os.getpid()))  # it may have left orphans
        return []

    def _find_helpers(self, children: set[int]) -> None:
        from workerd.worker.helper_processes import find_helpers  # few workers need its memory

        known = self._helpers | self._known_processes
        self._helpers = find_helpers(children, known, _started_processes())
        self._known_processes = _pids_of(_started_processes())


def _reap(pid: int, seconds: float) -> bool:
    """Returns whether it has ended by then."""
    with contextlib.suppress(ChildProcessError, ProcessLookupError):
        if not processes.wait_for_exit(pid, seconds):
            return False
        os.waitpid(pid, 0)
    return True


def _started_processes() -> set[Any]:
    """The set in which `multiprocessing` keeps each `Process` until it is joined."""
    return getattr(sys.modules.get("multiprocessing.process"), "_children", set())


def _pids_of(started: set[Any]) -> set[int]:
    return {process.pid for process in list(started)}
