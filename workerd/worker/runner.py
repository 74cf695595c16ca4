"""An `async_worker`: take a job, run it, report, and again."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
from time import monotonic

from setproctitle import setproctitle, setthreadtitle

from workerd.api import hooks
from workerd.api.context import Ended, RunningJob, Terminated
from workerd.linux import libc, processes
from workerd.protocol import wire
from workerd.worker.attempt import Attempts
from workerd.worker.channel import Channel, Closed
from workerd.worker.failures import failure, format_traceback
from workerd.worker.surroundings import Surroundings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from workerd.worker.channel import Order
    from workerd.worker.tasks import Task

_ANY_CHILD = os.WEXITED | os.WNOHANG | os.WNOWAIT
_QUICKER_THAN_A_FORK = 20e-6
_DONT_WAIT = int(socket.MSG_DONTWAIT)


class Runner:
    def __init__(
        self, channel: Channel, tasks: dict[str, Task], catalog: dict[str, Any], title: str
    ) -> None:
        self._channel, self._tasks, self._title = channel, tasks, title
        self._attempts = Attempts(catalog["limits"])
        self._jobs_left: float = catalog["pool"]["max_jobs"] or float("inf")
        self._max_memory: int | None = catalog["pool"]["max_memory"]
        self._doing = ""
        self._terminated = self._forked = False
        self._own_children: list[int] = []

    def serve(self) -> NoReturn:
        try:
            self._show("starting")
            signal.signal(signal.SIGTERM, self._on_term)
            libc.become_subreaper()
            self._attempts.run_hooks(hooks.START)
            os.register_at_fork(after_in_child=self._on_fork)
            self._own_children = processes.children(os.getpid())
            self._surroundings = Surroundings(self._channel.frames)
            self._show("idle")
            self._channel.send(wire.READY, os.getpid())
            with contextlib.suppress(Closed):
                self._channel.send(wire.RETIRING, body=self._work().encode())
            self._attempts.run_hooks(hooks.EXIT)
            sys.stdout.flush()
        except BaseException as error:
            with contextlib.suppress(BaseException):  # for a timeout, this shows where it hung
                sys.stdout.flush()
                quiet = isinstance(error, Terminated)
                trace = format_traceback(error) or ("" if quiet else f"{error!r}\n")
                os.write(2, trace.encode(errors="backslashreplace"))
            if self._terminated:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTERM)
            os._exit(1)
        os._exit(0)

    def _on_term(self, *_: object) -> None:
        self._terminated = True
        raise Terminated

    def _on_fork(self) -> None:
        if not self._forked:
            self._forked = True
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            setthreadtitle("python")  # `pgrep -x async_worker` finds workers only

    def _show(self, doing: str) -> None:
        self._doing = doing
        setproctitle(f"{self._title}: {doing}")
        setthreadtitle(self._title)

    def _work(self) -> str:
        """Returns why this worker should be replaced."""
        channel = self._channel
        while True:
            try:
                order = channel.next_order(_DONT_WAIT)
                if order is None:
                    self._show("idle")
                    order = channel.next_order()
            except OSError:  # the last job closed or replaced one of our sockets
                return "leftovers"
            if order is None:  # ... or made it non-blocking
                return "leftovers"
            seq, id, name, args, attempt, context, shares = order
            task, started = self._tasks[name], monotonic()
            if name != self._doing:
                self._show(name)
            try:
                self._surroundings.enter(task)
            except OSError as error:
                kind, body = failure(Ended("exception", f"the task's folder is gone: {error}"))
            else:
                if shares:
                    if reason := self._share(task, order):
                        return reason
                    continue
                job = RunningJob(channel, seq, id, name, attempt, context)
                kind, body = self._attempts.run(task, job, args)
            ended = monotonic()
            clean = self._clean_up(task, ended - started)
            channel.send(kind, seq, body, started, ended)
            self._jobs_left -= 1
            if reason := self._spent() or ("" if clean else "leftovers"):
                return reason

    def _share(self, task: Task, first: Order) -> str:
        from workerd.worker.sharing import Sharing

        def may_take_more() -> bool:
            self._jobs_left -= 1
            return not self._spent()

        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # no one job should get the exception
        Sharing(self._channel, self._attempts, task, may_take_more).run(first)
        signal.signal(signal.SIGTERM, self._on_term)
        clean = self._clean_up(task, float("inf"))
        return self._spent() or ("" if clean else "leftovers")

    def _clean_up(self, task: Task, seconds: float) -> bool:
        """Returns whether the process is fit for another job."""
        if self._forked:  # the task forked, and its child came back here
            os._exit(0)
        if self._terminated:  # the task caught it
            raise Terminated
        clean = self._surroundings.leave()
        if seconds < _QUICKER_THAN_A_FORK:
            return clean
        try:
            os.waitid(os.P_ALL, 0, _ANY_CHILD)
        except ChildProcessError:
            return clean
        if set(processes.children(os.getpid())) <= set(self._own_children):
            return clean
        # What a job starts ends with it. Python code may still refer to it, so the worker goes too.
        processes.end_children(self._own_children)
        return clean and task.is_command

    def _spent(self) -> str:
        if self._jobs_left <= 0:
            return "max_jobs"
        if self._max_memory and processes.resident_bytes() > self._max_memory:
            return "max_memory"
        return ""
