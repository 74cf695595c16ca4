"""The spawner: the one process of the daemon that stays root, to start pools as their users.

It sees no job, and it does not trust the master, which reads what callers send. It starts only the
pools of a catalog that nobody but root can change, and signals only what it has started.
"""

import contextlib
import itertools
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
from typing import NamedTuple, get_args

from workerd.account import pool_account, require_roots_files
from workerd.config.environment import task_environment
from workerd.config.load import load_catalog
from workerd.config.worker_setup import worker_commands, worker_setup
from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError
from workerd.core.pools import pools_of
from workerd.linux import libc, processes
from workerd.linux.title import set_title
from workerd.protocol import spawner, wire
from workerd.protocol.spawner import Answer, Close, Copy, Open, Signal, Start

_MOST_DESCRIPTORS = len(get_args(spawner.Descriptor)) + 1


def main() -> None:
    set_title("workerd: spawner")
    libc.set_thread_name("workerd-spawner")
    setup = marshal.loads(sys.stdin.buffer.read())
    libc.become_subreaper()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: None)  # the master needs it to the end of its drain
    master = socket.socket(fileno=setup["descriptors"]["master"])
    try:
        with contextlib.suppress(ConnectionError):
            _Spawner(setup["file"], master).serve()
    finally:
        processes.end_children()


class _Release:
    """One pool's user, Python, settings and secrets, as they were at a start or a reload."""

    def __init__(self, catalog: Catalog, pool: str) -> None:
        self.catalog = catalog
        self._account = pool_account(catalog, pool)
        require_roots_files(catalog, pool)
        self._env = task_environment(catalog, pools_of(catalog)[pool], self._account.pw_uid)
        self._setup = worker_setup(catalog, pool)
        self._commands = worker_commands(catalog, pool)
        # It holds code, so the master never gets it. See `worker/snapshot.py`.
        self._snapshot = libc.memory_file("code")

    def start(self, request: Start, given: list[int]) -> subprocess.Popen[bytes]:
        descriptors = dict(zip(request.descriptors, given, strict=True), snapshot=self._snapshot)
        setup = {**self._setup, **request.options, "descriptors": descriptors}
        account, command = self._account, self._commands[request.program]
        stdin = libc.memory_file("setup", wire.dumps(setup))
        try:
            return subprocess.Popen(
                command,
                stdin=stdin,
                env=self._env,
                pass_fds=list(descriptors.values()),
                user=account.pw_uid,
                group=account.pw_gid,
                extra_groups=os.getgrouplist(account.pw_name, account.pw_gid),
                start_new_session=True,
            )
        except OSError as error:
            raise CatalogError(
                f"{command[0]} cannot be started as {account.pw_name}: {error.strerror}"
            ) from None
        finally:
            os.close(stdin)

    def close(self) -> None:
        os.close(self._snapshot)


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    release: _Release
    exit_pipe: int


class _Spawner:
    def __init__(self, file: str, master: socket.socket) -> None:
        self._file = file
        self._master = master
        self._numbers = itertools.count(1)
        self._releases: dict[int, _Release] = {}
        self._children: dict[int, _Child] = {}  # by their exit notices
        self._poll = select.poll()

    def serve(self) -> None:
        """Until the master has gone."""
        self._poll.register(self._master, select.POLLIN)
        while True:
            descriptor, _ = self._poll.poll()[0]
            if descriptor in self._children:
                self._reap(descriptor)
                continue
            packet, given, _, _ = socket.recv_fds(
                self._master, spawner.MOST_BYTES, _MOST_DESCRIPTORS
            )
            if not packet:
                return
            if answer := self._answer(spawner.decode_request(packet), given):
                self._master.send(spawner.encode(answer))
            for descriptor in given:
                os.close(descriptor)

    def _answer(self, request: spawner.Request, given: list[int]) -> Answer | None:
        try:
            match request:
                case Open(pool, files):
                    return self._add(_Release(self._catalog_of(files), pool))
                case Copy(number):
                    return self._add(self._releases[number])
                case Start():
                    return self._start(request, given)
                case Signal():
                    self._signal(request)
                case Close(number):
                    self._close(number)
        except CatalogError as error:
            return Answer(problems=list(error.problems))
        except OSError as error:
            return Answer(problems=[str(error)])
        return None

    def _catalog_of(self, files: dict[str, str]) -> Catalog:
        """The one that the master has read. It may be in use, and no longer be on the disk."""
        for release in self._releases.values():
            if release.catalog.files == files:
                return release.catalog
        catalog = load_catalog(self._file)
        if catalog.files != files:
            raise CatalogError(f"{self._file} has changed since it was read; reload")
        return catalog

    def _add(self, release: _Release) -> Answer:
        number = next(self._numbers)
        self._releases[number] = release
        return Answer(number)

    def _close(self, number: int) -> None:
        release = self._releases.pop(number)
        if release not in self._releases.values():
            release.close()

    def _start(self, request: Start, given: list[int]) -> Answer:
        release = self._releases[request.release]
        process = release.start(request, given[:-1])
        exit_notice = libc.exit_notice(process.pid)
        self._children[exit_notice] = _Child(process, release, given.pop())
        self._poll.register(exit_notice, select.POLLIN)
        return Answer(process.pid)

    def _signal(self, request: Signal) -> None:
        release = self._releases.get(request.release)
        for child in self._children.values():
            if child.release is release and request.pid in processes.tree(child.process.pid):
                processes.signal_tree(request.pid, request.number)

    def _reap(self, exit_notice: int) -> None:
        child = self._children.pop(exit_notice)
        self._poll.unregister(exit_notice)
        os.close(exit_notice)
        code = child.process.wait()
        # The master could not watch a dead template's workers, so they go with it.
        processes.end_children([each.process.pid for each in self._children.values()])
        with contextlib.suppress(OSError):
            os.write(child.exit_pipe, b"%d" % code)
        os.close(child.exit_pipe)
