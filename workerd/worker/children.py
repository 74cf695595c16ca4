"""Tell the processes that a job left running from the helpers that a library keeps.

A helper is one that the worker still has a hold on: a `Popen` or a `Process` that something refers
to, or the other end of a pipe. Orphans of a helper share its pipes.
"""

from __future__ import annotations

import contextlib
import gc
import os
import stat
import sys
import time
import weakref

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

    def left_running(self) -> list[int]:
        if not libc.has_children():
            return []
        children = set(processes.children(os.getpid()))
        self._helpers &= children
        if children != self._helpers and self._has_libraries:
            self._helpers |= _helpers_among(children)
        deadline = time.monotonic() + _TIME_TO_EXIT
        while others := sorted(children - self._helpers):
            if not _reap(others[0], max(deadline - time.monotonic(), 0)):
                running = [pid for pid in others if not _reap(pid, 0)]
                return [each for pid in running for each in processes.tree(pid)]
            children = set(processes.children(os.getpid()))  # it may have left orphans
        return []


def _reap(pid: int, seconds: float) -> bool:
    """Returns whether it has ended by then."""
    with contextlib.suppress(ChildProcessError, ProcessLookupError):
        if not processes.wait_for_exit(pid, seconds):
            return False
        os.waitpid(pid, 0)
    return True


def _helpers_among(children: set[int]) -> set[int]:
    helpers = children & _referred_to()
    own = _pipes_of(os.getpid())
    for pid in children - helpers:
        if any(own.get(pipe, mode) & mode == 0 for pipe, mode in _pipes_of(pid).items()):
            helpers.add(pid)
    theirs = {pipe for pid in helpers for each in processes.tree(pid) for pipe in _pipes_of(each)}
    theirs -= own.keys() | _pipes_of(os.getppid()).keys()
    return helpers | {pid for pid in children if not theirs.isdisjoint(_pipes_of(pid))}


def _referred_to() -> set[int]:
    """The pids of the process objects that the app holds, and not only Python's own lists."""
    registry: set[Any] = getattr(sys.modules.get("multiprocessing.process"), "_children", set())
    started = [weakref.ref(process) for process in registry]
    registry.clear()
    gc.collect()
    registry.update(filter(None, (reference() for reference in started)))
    pids = {process.pid for process in registry}
    if subprocess := sys.modules.get("subprocess"):
        popens = [each for each in gc.get_objects() if issubclass(type(each), subprocess.Popen)]
        dropped = subprocess._active
        pids |= {getattr(each, "pid", 0) for each in popens if each not in dropped}
    return pids


def _pipes_of(pid: int) -> dict[str, int]:
    """For each pipe, whether the process has it open to read, to write, or both."""
    pipes: dict[str, int] = {}
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for entry in descriptors:
            with contextlib.suppress(OSError):
                if (target := os.readlink(entry)).startswith("pipe:"):
                    mode = entry.stat(follow_symlinks=False).st_mode & (stat.S_IRUSR | stat.S_IWUSR)
                    pipes[target] = pipes.get(target, 0) | mode
    return pipes
