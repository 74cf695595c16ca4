"""Give every job the same process to run in, whatever the last one did to it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each call in a slow enum lookup
import logging
import marshal
import os
import signal
import sys
import time
from _thread import _count as count_threads

from workerd.linux import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from workerd.worker.tasks import Task

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD, signal.SIGALRM, signal.SIGPIPE)
_MOST_BACKGROUND_THREADS = 64


def read_setup() -> dict[str, Any]:
    """What the parent left on stdin. Also settles what the app's import finds around it."""
    setup: dict[str, Any] = marshal.loads(sys.stdin.buffer.read())
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    _open_output()
    for descriptor in setup["descriptors"].values():
        os.set_inheritable(descriptor, False)
    libc.drop_capabilities()
    os.umask(setup["umask"])
    os.nice(setup["nice"])
    try:
        os.chdir(setup["cwd"])
    except OSError:  # each task says so
        os.chdir("/")
    return setup


def _open_output() -> None:
    """Both streams lead to the log, so what an import prints is no part of a command's answer.

    A stream remembers whether it can seek. So they are opened on a pipe, which a job's output is.
    """
    log = os.dup(2)
    reader, writer = os.pipe()
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(writer, descriptor)
        stream = open(  # noqa: SIM115
            descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
        )
        os.dup2(log, descriptor)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    for descriptor in (log, reader, writer):
        os.close(descriptor)


def keep_info_logs() -> None:
    """If the app has not set logging up. No handler is added, so a later `basicConfig` works."""
    root = logging.getLogger()
    if not root.handlers and root.level == logging.WARNING and logging.lastResort:
        root.setLevel(logging.INFO)
        logging.lastResort.setLevel(logging.INFO)


class Surroundings:
    """Made after the start hooks, so that what those set up counts as the norm."""

    def __init__(self, output: int, umask: int) -> None:
        self._umask = umask
        self._output = output
        self._base = dict(os.environ)
        self._env = self._base
        self._raw: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]  # compares in C
        self._expected = dict(self._raw)
        self._handlers = list(map(_signal.getsignal, _SIGNALS))
        self._task: Task | None = None
        self._streams = (sys.stdin, sys.stdout, sys.stderr)
        self._nothing = os.dup(0)
        self._blocked = _signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._most_threads = count_threads() + _MOST_BACKGROUND_THREADS

    def enter(self, task: Task) -> None:
        os.chdir(task.cwd)
        if task is not self._task:
            self._task = task
            env = self._base | task.env if task.env else self._base
            if env is not self._env:
                self._env = env
                self._restore_env()

    def leave(self) -> bool:
        """Flush and restore. Returns False if only a new worker can put things right."""
        sys.stdin, sys.stdout, sys.stderr = self._streams
        stdin, stdout, stderr = self._streams
        try:
            os.dup2(self._nothing, 0)
            os.dup2(self._output, 1)
            os.dup2(self._output, 2)
            os.set_blocking(1, True)
            stdout.flush()
            stderr.flush()
        except (ValueError, OSError):  # closed
            return False
        libc.flush_c_streams()
        os.umask(self._umask)
        _signal.alarm(0)
        if self._raw != self._expected:
            self._restore_env()
        return (
            list(map(_signal.getsignal, _SIGNALS)) == self._handlers
            and _signal.pthread_sigmask(signal.SIG_BLOCK, ()) == self._blocked
            and not stdin.closed
            and count_threads() <= self._most_threads
        )

    def _restore_env(self) -> None:
        for name in os.environ.keys() - self._env.keys():
            del os.environ[name]
        os.environ.update(self._env)
        self._expected = dict(self._raw)
        time.tzset()
