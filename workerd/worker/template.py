"""The template: a fresh process that imports the task code once, then forks and reaps workers.

So the master's threads, sockets and database connection never meet a fork, and a reload is simply
a new template. It outlives a killed master just long enough to end every process below it.
"""

from __future__ import annotations

import contextlib
import gc
import marshal
import os
import select
import signal
import socket
import sys

from setproctitle import setproctitle

from workerd.linux import fence, libc, processes
from workerd.protocol import wire
from workerd.worker.channel import Channel
from workerd.worker.runner import Runner
from workerd.worker.tasks import load_tasks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from workerd.worker.tasks import Task

_TITLES = {b"w": "async_worker", b"c": "workerd callbacks"}


def read_setup() -> dict[str, Any]:
    """What the parent left on stdin. Also settles what every task finds around it."""
    setup: dict[str, Any] = marshal.loads(sys.stdin.buffer.read())
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    os.umask(0o022)
    os.chdir(setup["catalog"]["folder"])
    return setup


def main() -> NoReturn:
    setproctitle("workerd: template")
    setup = read_setup()
    for descriptor in setup["descriptors"]:
        os.set_inheritable(descriptor, False)
    master, lifeline = socket.socket(fileno=setup["descriptors"][0]), setup["descriptors"][1]
    libc.become_subreaper()
    libc.drop_capabilities()
    processes.die_with(lifeline)  # an import may hang
    tasks, found, problems = load_tasks(setup["catalog"])
    os.close(lifeline)
    try:
        sys.stdout.flush()
        master.sendall(wire.message("loaded", found, problems))
        if not problems:
            gc.collect()
            gc.freeze()  # collections in workers then leave the shared pages alone
            _Forker(master, tasks, setup).serve()
    except ConnectionError:
        pass
    finally:
        processes.end_children()
    os._exit(0)


class _Forker:
    def __init__(
        self, master: socket.socket, tasks: dict[str, Task], setup: dict[str, Any]
    ) -> None:
        self._master, self._tasks, self._setup = master, tasks, setup
        self._workers: dict[int, int] = {}  # pids, by pidfd
        self._own_children = processes.children(os.getpid())  # started by an import
        self._fence = fence.Fence(setup["descriptors"].pop()) if setup["fenced"] else None
        self._poll = select.poll()

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._poll.register(self._master, select.POLLIN)
        while True:
            ready = self._poll.poll(fence.PERIOD * 1000 if self._fence else None)
            if self._fence:
                self._enforce(self._fence)
            for descriptor, _ in ready:
                if descriptor in self._workers:
                    self._reap(descriptor)
                    continue
                role, descriptors, _, _ = socket.recv_fds(self._master, 1, 4)
                if not role:
                    return
                self._fork(_TITLES[role], descriptors)
                break  # descriptor numbers may have changed hands

    def _enforce(self, lease: fence.Fence) -> None:
        """End the jobs of a stopped master, since other hosts are about to run them.

        Nothing is reaped until it has seen the lapse too, so it takes none of this for a crash.
        """
        gone = select.poll()
        gone.register(self._master, select.POLLHUP)
        while lease.breached():
            for pid in set(processes.children(os.getpid())).difference(self._own_children):
                processes.signal_tree(pid, signal.SIGKILL)
            if gone.poll(100):
                return

    def _fork(self, title: str, descriptors: list[int]) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            self._master.sendall(wire.message("forked", None, error.strerror))
        else:
            if not pid:
                try:
                    self._become_worker(title, *descriptors)
                finally:
                    os._exit(1)
            exit_notice = os.pidfd_open(pid)
            self._workers[exit_notice] = pid
            self._poll.register(exit_notice, select.POLLIN)
            self._master.sendall(wire.message("forked", pid, None))
        for descriptor in descriptors:
            os.close(descriptor)

    def _reap(self, exit_notice: int) -> None:
        pid = self._workers.pop(exit_notice)
        self._poll.unregister(exit_notice)
        os.close(exit_notice)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        # Its job's slot is free only once all that the job started has gone too.
        processes.end_children([*self._workers.values(), *self._own_children])
        self._master.sendall(wire.message("exited", pid, code))

    def _become_worker(
        self, title: str, messages: int, tokens: int, frames: int, lifeline: int
    ) -> None:
        os.setsid()
        processes.die_with(lifeline)
        self._master.close()
        if self._fence:
            os.close(self._fence.descriptor)
        for descriptor in self._workers:
            os.close(descriptor)
        for descriptor in (messages, tokens, frames, lifeline):
            os.set_inheritable(descriptor, False)
        os.dup2(frames, 1)
        os.dup2(frames, 2)
        locks = self._setup["descriptors"][2:]

        def let_go_of_locks() -> None:  # a task's own forks must not delay the next daemon
            while locks:
                with contextlib.suppress(OSError):
                    os.close(locks.pop())

        os.register_at_fork(after_in_child=let_go_of_locks)
        catalog = self._setup["catalog"]
        channel = Channel(messages, tokens, frames, self._setup["marker"], catalog)
        Runner(channel, self._tasks, catalog, title).serve()
