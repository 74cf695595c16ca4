"""Supervise the web process.

The master holds the listening socket, so clients wait in its backlog while the process restarts.
"""

import contextlib
import os
import pickle
import signal
import socket
import stat
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from workerd.config.http import Tokens, load_certificate, read_tokens
from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError
from workerd.linux.files import socket_path
from workerd.linux.processes import describe_exit
from workerd.master.loop import Loop, Receiver, Sender
from workerd.master.monitoring.endpoint import listen
from workerd.master.monitoring.log import Log
from workerd.master.spawn import spawn
from workerd.protocol import wire
from workerd.protocol.launch import python_command

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 10.0


class Plan(NamedTuple):
    """What a catalog asks for, with everything that can fail already done."""

    catalog: Catalog
    tokens: Tokens
    server: socket.socket


class Web:
    def __init__(
        self,
        loop: Loop,
        log: Log,
        lock: int,
        on_failure: Callable[[WorkerdError], object] | None,
    ) -> None:
        """`on_failure` hears of a process that dies before any has ever served."""
        self._loop = loop
        self._log = log
        self._lock = lock
        self._on_failure = on_failure
        self._plan: Plan | None = None
        self._prepared: Plan | None = None
        self._channel: Sender | None = None
        self._unconfirmed = 0  # plans that the process has not taken up yet
        self._pause = _FIRST_PAUSE
        self.pid: int | None = None
        self.problem = ""

    @property
    def ready(self) -> bool:
        """False only while an answer is due: a process that keeps dying holds up no reload."""
        return not self._unconfirmed

    def prepare(self, catalog: Catalog) -> None:
        self.discard()
        if http := catalog.http:
            tokens = read_tokens(http.token_file)
            current = self._plan
            load_certificate(http)
            same = current and current.catalog.http and current.catalog.http.listen == http.listen
            server = current.server if current and same else _listen(http.listen, catalog.folder)
            self._prepared = Plan(catalog, tokens, server)

    def discard(self) -> None:
        _close_server(self._prepared, unless=self._plan)
        self._prepared = None

    def apply(self) -> None:
        """Take up what was prepared. Most changes cost no connection."""
        old = self._plan
        self._plan = self._prepared
        self._prepared = None
        if _fixed_settings(old) != _fixed_settings(self._plan):
            self._dismiss()
            self.problem = ""
        _close_server(old, unless=self._plan)
        if self._channel:
            self._send_plan()
        else:
            self._start()

    def close(self) -> None:
        self.discard()
        self.apply()

    def _start(self) -> None:
        if not self._plan or self._channel:
            return
        started = time.monotonic()
        lifeline: list[int] = []
        try:
            lifeline += os.pipe()
            ours, theirs = socket.socketpair()
            with theirs:
                descriptors = {
                    "channel": theirs.fileno(),
                    "lifeline": lifeline[0],
                    "server": self._plan.server.fileno(),
                    "lock": self._lock,  # so that the next daemon waits until the port is free
                }
                pid = spawn(python_command("workerd.web.process"), os.environ, descriptors)
        except OSError as error:
            for descriptor in lifeline:
                os.close(descriptor)
            self._failed(f"cannot be started: {error.strerror}")
            return
        os.close(lifeline[0])

        def exited(code: int) -> None:
            os.close(lifeline[1])
            if self.pid == pid:
                killed_at_work = code == -signal.SIGKILL and not self._unconfirmed
                if killed_at_work or time.monotonic() - started > _LONGEST_PAUSE:
                    self._pause = _FIRST_PAUSE
                self._dismiss()
                self._failed(describe_exit(code))

        self.pid = pid
        self._channel = Sender(self._loop, ours)
        self._loop.children[pid] = exited
        Receiver(
            self._loop, ours, tuple[str, str], self._hear, partial(os.kill, pid, signal.SIGKILL)
        )
        self._send_plan()

    def _send_plan(self) -> None:
        assert self._plan and self._channel
        self._unconfirmed += 1
        self._channel.send(wire.message(pickle.dumps((self._plan.catalog, self._plan.tokens))))

    def _hear(self, kind: str, text: str) -> None:
        if kind == "serving":
            self._unconfirmed -= 1
            self.problem = ""
            self._on_failure = None
            self._log.info("serving HTTP", url=text, pid=self.pid)
        else:
            self._log.error("the web process met a fault", error=text)

    def _dismiss(self) -> None:
        """The process answers what it has begun, and exits."""
        if self._channel:
            self._channel.close()
        self._channel = None
        self.pid = None
        self._unconfirmed = 0

    def _failed(self, how: str) -> None:
        self.problem = f"the web process {how}"
        if self._on_failure:
            self._on_failure(WorkerdError(self.problem))
            return
        self._log.error(self.problem, restart_in=self._pause)
        self._loop.later(self._pause, self._start)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)


def _fixed_settings(plan: Plan | None) -> object:
    """What a running process cannot change."""
    http = plan.catalog.http if plan else None
    return http and (http.listen, http.prefix, http.client_timeout, bool(http.certificate))


def _listen(address: str, folder: str) -> socket.socket:
    if not address.startswith("unix:"):
        return listen(address, "http.listen")
    path = _socket_file(address, folder)
    server = socket.socket(socket.AF_UNIX)
    try:
        with socket_path(*os.path.split(path)) as short:
            if _is_abandoned(short):
                os.unlink(short)
            server.bind(short)
        os.chmod(path, 0o666)  # as on loopback, the token decides; so may the folder's mode
        server.listen(1024)
    except OSError as error:
        server.close()
        raise WorkerdError(
            f"http.listen: cannot listen on {path}: {error.strerror or error}"
        ) from None
    return server


def _socket_file(address: str, folder: str) -> str:
    return os.path.join(folder, address.removeprefix("unix:"))


def _is_abandoned(path: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            if stat.S_ISSOCK(os.lstat(path).st_mode):
                probe.connect(path)
        except ConnectionRefusedError:
            return True
    return False


def _close_server(plan: Plan | None, unless: Plan | None) -> None:
    if plan and plan.catalog.http and not (unless and unless.server is plan.server):
        if plan.server.family == socket.AF_UNIX:
            with contextlib.suppress(OSError):
                os.unlink(_socket_file(plan.catalog.http.listen, plan.catalog.folder))
        plan.server.close()
