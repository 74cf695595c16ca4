"""Stand-ins that need only POSIX, so that `check` and `try` work on a laptop.

They are slower and promise less than what they replace, so the daemon does not run on them.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import tempfile
from _thread import start_new_thread

_libc = ctypes.CDLL(None)
_SIGINFO_SIZE = 256  # more than any system's


def do_without(*args: object, **named: object) -> None:
    """In place of what only makes a daemon safer or easier to watch."""


def memory_file(name: str, content: bytes = b"") -> int:
    with tempfile.TemporaryFile(prefix=name) as file:
        file.write(content)
        file.seek(0)
        return os.dup(file.fileno())


def exit_notice(pid: int) -> int:
    """Only for a child of this process."""
    notice, end = os.pipe()

    def wait() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        _wait_without_reaping(os.P_PID, pid, 0)
        with contextlib.suppress(BrokenPipeError), open(end, "wb", buffering=0) as pipe:
            pipe.write(b"\0")  # closing would not do, since a fork may hold this end too

    start_new_thread(wait, ())
    return notice


def has_children() -> bool:
    return _wait_without_reaping(os.P_ALL, 0, os.WNOHANG)


def _wait_without_reaping(which: int, pid: int, options: int) -> bool:
    """False if there is no such child. On macOS, Python has `os.waitid` only since 3.13."""
    info = ctypes.create_string_buffer(_SIGINFO_SIZE)
    return not _libc.waitid(which, pid, info, os.WEXITED | os.WNOWAIT | options)


def children(pid: int) -> list[int]:
    command = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid="]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ps:
        pairs = [map(int, line.split()) for line in ps.communicate()[0].splitlines()]
    return [child for child, parent in pairs if parent == pid and child != ps.pid]


class Poller:
    """As much of `select.epoll` as the master's loop uses."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self.register = self._poll.register
        self.modify = self._poll.modify
        self.unregister = self._poll.unregister

    def poll(self, seconds: float) -> list[tuple[int, int]]:
        return self._poll.poll(seconds * 1000)
