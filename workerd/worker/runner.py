"""An `async_worker`: take a job, run it, report, and again."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
from threading import get_ident
from time import monotonic

from workerd.api import hooks, threads
from workerd.api.context import Ended, RunningJob, Terminated
from workerd.linux import libc, processes
from workerd.linux.title import set_title
from workerd.protocol import wire
from workerd.worker import shutdown
from workerd.worker.attempt import Attempts
from workerd.worker.channel import DONT_WAIT, Channel, Closed, is_too_late
from workerd.worker.children import Children
from workerd.worker.failures import failure, format_traceback
from workerd.worker.surroundings import Surroundings, keep_info_logs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from workerd.worker.channel import Order, Report
    from workerd.worker.problems import Problems
    from workerd.worker.snapshot import Snapshot
    from workerd.worker.tasks import TaskCode

_TITLE = "async_worker"
_TOO_SHORT_TO_FORK = 25e-6  # seconds: such a job cannot have started a process


def show(doing: str) -> None:
    set_title(f"{_TITLE}: {doing}")
    if doing == "starting":
        libc.set_thread_name(_TITLE)


class Runner:
    def __init__(
        self, channel: Channel, code: TaskCode, setup: dict[str, Any], runs_commands: bool
    ) -> None:
        self._channel = channel
        self._code = code
        self._setup = setup
        self._runs_commands = runs_commands
        self._attempts = Attempts(setup["limits"])
        self._jobs_left: float = setup["max_jobs"] or math.inf
        self._max_memory: int | None = setup["max_memory"]
        self._shown = ""
        self._terminated = False
        self._is_a_fork = False  # of the task's making
        self._has_background = False
        self._masks: dict[int, set[int | signal.Signals]] = {}  # of each thread that is forking

    def serve(self, snapshot: Snapshot | None) -> NoReturn:
        try:
            self._start(snapshot)
            with contextlib.suppress(Closed):
                self._channel.send(wire.QUIT, body=self._work().encode())
            self._finish()
        except BaseException as error:
            with contextlib.suppress(BaseException):  # for a timeout, this shows where it hung
                sys.stdout.flush()
                quiet = isinstance(error, Terminated)
                trace = format_traceback(error) or ("" if quiet else f"{error!r}\n")
                os.write(2, trace.encode(errors="backslashreplace"))
            if self._terminated:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                processes.wait_for_children(wire.GRACE)  # they are killed once it has gone
                signal.raise_signal(signal.SIGTERM)
            if not self._has_background:
                os._exit(1)
        lock = self._setup["descriptors"].get("lock")
        if self._has_background:
            shutdown.wait_for_processes(self._children.helpers(), lock)
        if helpers := processes.tree(os.getpid())[1:]:
            shutdown.wait_for_processes(helpers, lock)
        os._exit(0)

    def _start(self, snapshot: Snapshot | None) -> None:
        code = self._code
        self._announce(list(code.tasks), code.found, code.problems, code.found_all)
        if self._setup["preload"]:
            shutdown.skip_inherited_finalizers()
        self._attempts.loop.adopt()
        if not self._setup["only_load"]:
            self._attempts.run_hooks(hooks.START)
        if snapshot:
            snapshot.finish()
        self._attempts.loop.keep_tasks()
        keep_info_logs()
        threads.track()
        os.register_at_fork(
            before=self._block_term,
            after_in_parent=self._unblock_term,
            after_in_child=self._on_fork,
        )
        self._children = Children(has_libraries=not self._runs_commands)
        self._surroundings = Surroundings(self._channel.frames, self._setup["umask"])
        self._show("idle")
        self._channel.send(wire.READY, os.getpid())

    def _announce(
        self, served: list[str], found: dict[str, Any], problems: Problems, found_all: bool
    ) -> None:
        """Say what became of the task code, and exit if none of it can run."""
        causes = problems.each_cause_once()
        loaded = (served, found, causes, problems.by_task, found_all, self._code.missed)
        self._channel.send(wire.LOADED, body=wire.for_master(loaded))
        if causes and not served:
            os._exit(1)
        signal.signal(signal.SIGTERM, self._on_term)

    def _finish(self) -> None:
        try:
            if not self._setup["only_load"]:
                self._attempts.run_hooks(hooks.EXIT)
        finally:
            shutdown.run_exit_functions()

    def _on_term(self, *_: object) -> None:
        self._terminated = True
        raise Terminated

    def _block_term(self) -> None:
        """Or one that a new child gets at once would go to the worker's handler, and be lost."""
        self._masks[get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock_term(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.pop(get_ident()))

    def _on_fork(self) -> None:
        if not self._is_a_fork:
            self._is_a_fork = True
            if signal.getsignal(signal.SIGTERM) == self._on_term:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            libc.set_thread_name("python")  # `pgrep -x async_worker` finds workers only
        self._unblock_term()

    def _show(self, doing: str) -> None:
        self._shown = doing
        show(doing)

    def _work(self) -> str:
        """Returns why this worker should be replaced."""
        channel, tasks = self._channel, self._code.tasks
        succeeded = 0  # the seq of the last job, if it did: the next with its lock may follow
        while True:
            try:
                order = channel.next_order(DONT_WAIT)
                if order is None:
                    self._show("idle")
                    order = channel.next_order()
            except OSError:  # the last job closed or replaced one of our sockets
                return "leftovers"
            if order is None:  # ... or made it non-blocking
                return "leftovers"
            seq, id, name, args, attempt, context, shares = order
            if context and (is_too_late(context) or context.get("follows", succeeded) != succeeded):
                channel.send(wire.TOO_LATE, seq)
                continue
            task, started = tasks[name], monotonic()
            if name != self._shown:
                self._show(name)
            try:
                self._surroundings.enter(task)
            except OSError as error:
                kind, body = failure(Ended("exception", f"the task's folder is gone: {error}"))
            else:
                if shares:
                    kind, seq, body, started = self._share(order)
                else:
                    job = RunningJob(channel, seq, id, name, attempt, context)
                    kind, body = self._attempts.run(task, job, args)
                    self._exit_if_fork_or_terminated()
                    threads.wait_for(job)
                    self._jobs_left -= 1
            ended = monotonic()
            is_clean = self._clean_up(seq, ended - started)
            channel.send(kind, seq, body, started, ended)
            succeeded = seq if kind in wire.SUCCESSES else 0
            if reason := self._limit_reached():
                return reason
            if not is_clean:
                return "leftovers"

    def _share(self, first: Order) -> Report:
        from workerd.worker.sharing import Sharing

        def reason_to_retire() -> str:
            self._jobs_left -= 1
            return self._limit_reached()

        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # no one job should get the exception
        last = Sharing(self._channel, self._attempts, self._code.tasks, reason_to_retire).run(first)
        signal.signal(signal.SIGTERM, self._on_term)
        self._exit_if_fork_or_terminated()
        return last

    def _exit_if_fork_or_terminated(self) -> None:
        if self._is_a_fork:  # the task forked, and its child came back here
            shutdown.exit_fork()
        if self._terminated:  # the task caught it
            raise Terminated

    def _clean_up(self, seq: int, seconds: float) -> bool:
        """Returns whether the process is fit for another job."""
        is_clean = self._attempts.loop.reset()
        is_clean &= self._surroundings.leave()
        if seconds > _TOO_SHORT_TO_FORK and (pids := self._children.left_running()):
            self._leave_running(seq, pids)
            return False
        return is_clean

    def _leave_running(self, seq: int, pids: list[int]) -> None:
        self._has_background = True
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it must outlast them
        self._channel.send(wire.BACKGROUND, seq, wire.for_master(pids))

    def _resident_bytes(self) -> int:
        return processes.resident_bytes()

    def _limit_reached(self) -> str:
        if self._jobs_left <= 0:
            return "max_jobs"
        if self._max_memory and self._resident_bytes() > self._max_memory:
            return "max_memory"
        return ""
