"""Give every job the same process to run in, whatever the last one did to it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each call in a slow enum lookup
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from workerd.worker.tasks import Task

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD, signal.SIGALRM, signal.SIGPIPE)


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
        os.dup2(self._output, 1)
        os.dup2(self._output, 2)
        os.umask(0o022)
        _signal.alarm(0)
        if self._raw != self._expected:
            self._restore_env()
        sys.stdout, sys.stderr = self.stdout, self.stderr
        try:
            self.stdout.flush()
            self.stderr.flush()
        except (ValueError, OSError):  # closed
            return False
        return list(map(_signal.getsignal, _SIGNALS)) == self._handlers

    def _restore_env(self) -> None:
        for name in os.environ.keys() - self._env.keys():
            del os.environ[name]
        os.environ.update(self._env)
        self._expected = dict(self._raw)
