"""The template: a fresh process on a pool's Python, which forks and reaps the pool's workers.

So the master's threads, sockets and database connection never meet a fork. It imports the app only
with `preload`. It outlives a killed master just long enough to end every process below it.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import select
import signal
import socket
import sys

from workerd.linux import fence, libc, lifeline, processes
from workerd.linux.title import set_title
from workerd.protocol import wire
from workerd.worker.channel import Channel
from workerd.worker.runner import Runner, show
from workerd.worker.snapshot import Snapshot
from workerd.worker.surroundings import read_setup
from workerd.worker.tasks import TaskCode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def main() -> NoReturn:
    set_title("workerd: template")
    libc.set_thread_name("workerd-forks")
    setup = read_setup()
    libc.become_subreaper()
    lifeline.hold(setup["descriptors"]["lifeline"])  # an import may hang
    if setup["worker"]:  # these are imported here so that their memory is shared
        importlib.import_module("workerd.worker.foreign.relay")
    elif any(task["runner"] == "async" for task in setup["tasks"].values()):
        importlib.import_module("workerd.worker.sharing")
    forker = _Forker(setup)
    os.close(setup["descriptors"]["lifeline"])
    gc.collect()
    gc.freeze()  # collections in workers then leave the shared pages alone
    try:
        forker.serve()
    except ConnectionError:
        pass
    finally:
        processes.end_children()
    os._exit(0)


class _Forker:
    def __init__(self, setup: dict[str, Any]) -> None:
        self._setup = setup
        descriptors = setup["descriptors"]
        self._master = socket.socket(fileno=descriptors["master"])
        self._workers: dict[int, int] = {}  # pids, by their exit notices
        self._fence = fence.Fence(descriptors["fence"]) if "fence" in descriptors else None
        self._poll = select.poll()
        self._preloaded = self._preload() if setup["preload"] else None

    def _load_python(self, is_first: bool) -> tuple[TaskCode, Snapshot | None]:
        code, snapshot = TaskCode(self._setup, is_first), None
        if self._setup["runs_app"]:
            snapshot = Snapshot(self._setup["descriptors"]["snapshot"])
        if snapshot and self._setup["only_load"]:
            code.load_python_for_check(snapshot)
        else:
            code.load_python(snapshot)
        sys.stdout.flush()
        return code, snapshot

    def _preload(self) -> TaskCode:
        from workerd.worker import fork_safety

        sockets = fork_safety.open_sockets()
        code, snapshot = self._load_python(self._setup["is_first"])
        if snapshot:
            snapshot.finish()
        gc.collect()  # closes what nothing refers to
        if unsafe := fork_safety.problems(sockets):
            for cause in unsafe:
                code.problems.add(f"{self._setup['file']}: preload", cause)
            code.tasks.clear()
        return code

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._poll.register(self._master, select.POLLIN)
        memory, period = None, fence.PERIOD
        if self._setup["memory_limit"]:
            from workerd.worker import memory_limit

            memory = memory_limit.MemoryLimit(self._setup["memory_limit"])
            period = memory_limit.PERIOD
        while True:
            ready = self._poll.poll(period * 1000 if self._fence or memory else None)
            if self._fence:
                self._enforce(self._fence)
            if memory:
                for pid in memory.passed_by(self._workers.values()):
                    self._tell("over limit", pid)
                    processes.signal_tree(pid, signal.SIGKILL)
            for descriptor, _ in ready:
                if descriptor in self._workers:
                    self._reap(descriptor)
                    continue
                request, descriptors, _, _ = socket.recv_fds(self._master, wire.FORK.size, 4)
                if not request:
                    return
                self._fork(request, descriptors)
                break  # descriptor numbers may have changed hands

    def _enforce(self, lease: fence.Fence) -> None:
        """End the jobs of a stopped master, since other hosts are about to run them.

        Nothing is reaped until it has seen the lapse too, so it takes none of this for a crash.
        """
        gone = select.poll()
        gone.register(self._master, select.POLLHUP)
        while lease.breached():
            for pid in processes.children(os.getpid()):
                processes.signal_tree(pid, signal.SIGKILL)
            if gone.poll(100):
                return

    def _fork(self, request: bytes, descriptors: list[int]) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            self._tell("not forked", code=error.errno or 0)
        else:
            if not pid:
                try:
                    self._become_worker(request, descriptors)
                finally:
                    os._exit(1)
            exit_notice = libc.exit_notice(pid)
            self._workers[exit_notice] = pid
            self._poll.register(exit_notice, select.POLLIN)
            self._tell("forked", pid)
        for descriptor in descriptors:
            os.close(descriptor)

    def _reap(self, exit_notice: int) -> None:
        pid = self._workers.pop(exit_notice)
        self._poll.unregister(exit_notice)
        os.close(exit_notice)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        # Its job's slot is free only once all that the job started has gone too.
        processes.end_children(self._workers.values())
        self._tell("exited", pid, code)

    def _tell(self, news: str, pid: int = 0, code: int = 0) -> None:
        self._master.sendall(wire.message_for_master(news, pid, code))

    def _become_worker(self, request: bytes, descriptors: list[int]) -> None:
        runs_commands, is_first = wire.FORK.unpack(request)
        messages, tokens, frames, own_lifeline = descriptors
        os.setsid()
        lifeline.hold(own_lifeline)
        libc.become_subreaper()
        show("starting")
        self._close_what_is_the_templates()
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        code, snapshot, runner = self._preloaded, None, Runner
        if runs_commands:
            os.close(self._setup["descriptors"]["snapshot"])
            code = TaskCode(self._setup, is_first)
            code.load_commands()
        elif self._setup["worker"]:
            from workerd.worker.foreign.relay import Relay

            code, runner = TaskCode(self._setup, is_first), Relay
        elif code is None:
            code, snapshot = self._load_python(is_first)
        os.dup2(frames, 1)  # only now, so that what an import prints goes to the daemon's log
        os.dup2(frames, 2)
        channel = Channel(messages, tokens, frames, self._setup)
        runner(channel, code, self._setup, runs_commands).serve(snapshot)

    def _close_what_is_the_templates(self) -> None:
        self._master.close()
        if self._fence:
            os.close(self._fence.descriptor)
        for descriptor in self._workers:
            os.close(descriptor)
        lock = [self._setup["descriptors"].get("lock", -1)]

        def let_go_of_lock() -> None:  # a task's own forks must not delay the next daemon
            with contextlib.suppress(OSError, IndexError):
                os.close(lock.pop())

        os.register_at_fork(after_in_child=let_go_of_lock)
