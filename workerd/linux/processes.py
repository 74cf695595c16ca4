"""Find, signal and reap a process's descendants. Workers use this, so it needs no library."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Collection

from workerd.linux import IS_LINUX, libc

_HAS_CHILDREN_FILE = os.path.exists("/proc/thread-self/children")


def children(pid: int) -> list[int]:
    if not IS_LINUX:
        from workerd.linux import portable

        return portable.children(pid)
    if not _HAS_CHILDREN_FILE:  # a kernel built without CONFIG_PROC_CHILDREN
        return [int(name) for name in os.listdir("/proc") if _parent(name) == pid]
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as file:
                found += map(int, file.read().split())
    return found


def _parent(name: str) -> int | None:
    if name.isdigit():
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1])
    return None


def tree(root: int) -> list[int]:
    """`root` and all its descendants, whatever group or session they moved to."""
    found = [root]
    for pid in found:
        found += children(pid)
    return found


def name_of(pid: int) -> str | None:
    """The program's name, without its arguments. None once the process has ended."""
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            head, _, tail = file.read().rpartition(") ")
    except OSError:
        return None
    return None if tail.startswith(("Z", "X")) else head.partition("(")[2]


def signal_tree(root: int, number: int) -> None:
    for pid in tree(root):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def end_children(keep: Collection[int] = ()) -> None:
    """Kill and reap every child but `keep`. In a subreaper that takes their descendants too."""
    spared = set(keep)
    while strays := [pid for pid in children(os.getpid()) if pid not in spared]:
        for pid in strays:
            signal_tree(pid, signal.SIGKILL)
        for pid in strays:
            # One that runs as another user, or hangs in the kernel, must not hang us.
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                if wait_for_exit(pid, 1.0):
                    os.waitpid(pid, 0)
                    continue
            spared.add(pid)


def wait_for_exit(pid: int, seconds: float | None) -> bool:
    descriptor = libc.exit_notice(pid)
    try:
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        return bool(poll.poll(None if seconds is None else seconds * 1000))
    finally:
        os.close(descriptor)


def wait_for_children(seconds: float) -> list[int]:
    """Reap them as they end. Returns those that still run after so long."""
    deadline = time.monotonic() + seconds
    while True:
        reap()
        left = children(os.getpid())
        with contextlib.suppress(ProcessLookupError):  # another thread has reaped it
            if not left or not wait_for_exit(left[0], max(deadline - time.monotonic(), 0)):
                return left


def reap() -> list[tuple[int, int]]:
    """The (pid, exit code) of each child that has ended. A signal gives a negative code."""
    ended = []
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            ended.append((pid, os.waitstatus_to_exitcode(status)))
    return ended


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def describe_exit(code: int) -> str:
    return f"was killed by {signal_name(-code)}" if code < 0 else f"exited with status {code}"


def resident_bytes(pid: int | str = "self") -> int:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
        return int(file.read(200).split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def resident_bytes_of_tree(root: int) -> int:
    """A page that several of the processes share counts once for each."""
    return sum(map(resident_bytes, tree(root)))


def proportional_bytes(pid: int) -> int:
    """Each shared page is divided among its users. Of another user's process, it is all counted."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
        for line in file:
            if line.startswith(b"Pss:"):
                return int(line.split()[1]) * 1024
    return resident_bytes(pid)
