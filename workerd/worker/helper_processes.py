"""Find the helpers that a library keeps among a worker's children.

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
import weakref
from typing import Any

from workerd.linux import processes


def find_helpers(children: set[int], known: set[int], registry: set[Any]) -> set[int]:
    """`known` are helpers already. `registry` holds each `Process` that has not been joined."""
    dropped = _drop_processes(registry, known)  # first, since it collects garbage
    kept, dropped_popens = _popens()
    kept |= {process.pid for process in list(registry)}
    dropped |= dropped_popens - known
    own = _channels_of(os.getpid())
    helpers = children & (known | kept)
    helpers |= {pid for pid in children - helpers if _is_piped_to(pid, own)}
    trees = [each for pid in helpers for each in processes.tree(pid)]
    theirs = {name for pid in trees for name in _channels_of(pid)}
    theirs -= own.keys() | _channels_of(os.getppid()).keys()
    helpers |= {pid for pid in children if not theirs.isdisjoint(_channels_of(pid))}
    return {pid for pid in helpers if dropped.isdisjoint(processes.tree(pid))}


def _drop_processes(registry: set[Any], known: set[int]) -> set[int]:
    """Let go of each new `Process` that only the registry refers to.

    Daemonic ones are ended, as at the end of a program. Returns the pids of the others.
    """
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
