"""Give every job the same process to run in, whatever the last one did to it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each call in a slow enum lookup
import os
import signal
import sys
import time
from _thread import _count as count_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from threading import Thread

    from workerd.worker.tasks import Task

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD, signal.SIGALRM, signal.SIGPIPE)
_THREAD_GRACE = 1.0
_MOST_BACKGROUND_THREADS = 64


class Surroundings:
    """Made after the start hooks, so that what those set up counts as the norm."""

    def __init__(self, output: int) -> None:
        self._output = output
        self._base = dict(os.environ)
        self._env = self._base
        self._raw: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]  # compares in C
        self._expected = dict(self._raw)
        self._handlers = list(map(_signal.getsignal, _SIGNALS))
        self._task: Task | None = None
        self.stdout, self.stderr = sys.stdout, sys.stderr
        self._stdin, self._nothing = sys.stdin, os.dup(0)
        self._blocked = _signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._thread_count = self._first_count = count_threads()
        self._own_threads = set(_foreground_threads())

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
        try:
            os.dup2(self._nothing, 0)
            os.dup2(self._output, 1)
            os.dup2(self._output, 2)
            os.set_blocking(1, True)
        except OSError:
            return False
        if count_threads() != self._thread_count and not self._threads_end():
            return False
        os.umask(0o022)
        _signal.alarm(0)
        if self._raw != self._expected:
            self._restore_env()
        sys.stdin, sys.stdout, sys.stderr = self._stdin, self.stdout, self.stderr
        try:
            self.stdout.flush()
            self.stderr.flush()
        except (ValueError, OSError):  # closed
            return False
        return (
            list(map(_signal.getsignal, _SIGNALS)) == self._handlers
            and _signal.pthread_sigmask(signal.SIG_BLOCK, ()) == self._blocked
            and not self._stdin.closed
        )

    def _threads_end(self) -> bool:
        """Libraries keep daemon threads and executors for good. Any other thread is the job's."""
        deadline = time.monotonic() + _THREAD_GRACE
        for thread in set(_foreground_threads()) - self._own_threads:
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                return False
        self._thread_count = count_threads()
        return self._thread_count - self._first_count <= _MOST_BACKGROUND_THREADS

    def _restore_env(self) -> None:
        for name in os.environ.keys() - self._env.keys():
            del os.environ[name]
        os.environ.update(self._env)
        self._expected = dict(self._raw)


def _foreground_threads() -> list[Thread]:
    threading = sys.modules.get("threading")
    if threading is None:
        return []
    pooled = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    return [each for each in threading.enumerate() if not each.daemon and each not in pooled]
