"""Tell the processes that a job left running from the helpers that a library keeps.

A helper is one that the worker still has a hold on: a `Popen` or a `Process` that something refers
to, or the other end of a pipe. Orphans of a helper share its pipes or sockets.
"""

from __future__ import annotations

import contextlib
import gc
import os
import signal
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
        has_new_process = not _pids_of(_started_processes()) <= self._known_processes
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
        dropped = _drop_processes(self._known_processes)  # first, since it collects garbage
        self._known_processes = _pids_of(_started_processes())
        kept, dropped_popens = _popens()
        dropped |= dropped_popens - self._helpers
        own = _channels_of(os.getpid())
        helpers = self._helpers | (children & (kept | self._known_processes))
        helpers |= {pid for pid in children - helpers if _is_piped_to(pid, own)}
        theirs = {
            name for pid in helpers for each in processes.tree(pid) for name in _channels_of(each)
        }
        theirs -= own.keys() | _channels_of(os.getppid()).keys()
        helpers |= {pid for pid in children if not theirs.isdisjoint(_channels_of(pid))}
        self._helpers = {pid for pid in helpers if dropped.isdisjoint(processes.tree(pid))}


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


def _drop_processes(known: set[int]) -> set[int]:
    """Let go of each new `Process` that only Python's own set refers to.

    Daemonic ones are ended, as at the end of a program. Returns the pids of the others.
    """
    registry = _started_processes()
    new = [
        (weakref.ref(process), process.pid, process.daemon)
        for process in list(registry)
        if process.pid not in known and process.is_alive()
    ]
    registry.difference_update(reference() for reference, _, _ in new)
    gc.collect()
    dropped = set()
    for reference, pid, is_daemonic in new:
        if process := reference():
            registry.add(process)
        elif is_daemonic:
            processes.signal_tree(pid, signal.SIGTERM)
        else:
            dropped.add(pid)
    return dropped


def _popens() -> tuple[set[int], set[int]]:
    """The pids of those that the app refers to, and of those that only `subprocess` does."""
    subprocess = sys.modules.get("subprocess")
    if subprocess is None:
        return set(), set()
    popens = [each for each in gc.get_objects() if issubclass(type(each), subprocess.Popen)]
    dropped = {each.pid for each in subprocess._active}
    return {getattr(each, "pid", 0) for each in popens} - dropped, dropped


def _is_piped_to(pid: int, own: dict[str, int]) -> bool:
    return any(name in own and not own[name] & mode for name, mode in _channels_of(pid).items())


def _channels_of(pid: int) -> dict[str, int]:
    """For each pipe and socket, whether the process has it open to read, to write, or both."""
    channels: dict[str, int] = {}
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for entry in descriptors:
            with contextlib.suppress(OSError):
                if (name := os.readlink(entry)).startswith(("pipe:", "socket:")):
                    mode = entry.stat(follow_symlinks=False).st_mode & (stat.S_IRUSR | stat.S_IWUSR)
                    channels[name] = channels.get(name, 0) | mode
    return channels
