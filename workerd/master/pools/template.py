"""The master's handle on a template process, which forks workers and reports their exits."""

import os
import signal
import socket
from collections import deque
from functools import partial
from typing import Annotated, Literal, Protocol

from msgspec import Meta

from workerd.core.errors import WorkerdError
from workerd.core.pools import Options
from workerd.linux import IS_LINUX, processes
from workerd.master.launchers import Launcher
from workerd.master.loop import Loop, Receiver

Pid = Annotated[int, Meta(ge=0, lt=1 << 31)]
_Code = Annotated[int, Meta(ge=-255, le=255)]  # of an exit, or of the error that a fork met
_Message = tuple[Literal["forked", "not forked", "over limit", "exited"], Pid, _Code]
_LONGEST_MESSAGE = 100


class Child(Protocol):
    def on_fork(self, pid: int) -> None: ...
    def on_exit(self, code: int, cause: str = "") -> None: ...
    def on_over_limit(self) -> None: ...
    def on_orphaned(self) -> None: ...


class Template:
    def __init__(self, loop: Loop, launcher: Launcher, options: Options) -> None:
        """Forks can be asked for at once. They wait in the socket while it starts."""
        self._loop = loop
        self._launcher = launcher
        self._forking: deque[Child] = deque()
        self._children: dict[int, Child] = {}  # by pid
        self._sent: list[int] = []
        self._fault = ""  # for which it was killed
        self._socket, theirs = socket.socketpair()
        their_lifeline, self._lifeline = os.pipe()
        own = {"master": theirs.fileno(), "lifeline": their_lifeline}
        try:
            self.pid = launcher.start("template", options, own, self._exited)
        except (WorkerdError, OSError):
            self._socket.close()
            os.close(self._lifeline)
            raise
        finally:
            theirs.close()
            os.close(their_lifeline)
        self._receiver = Receiver(
            loop, self._socket, _Message, self._hear, self._end_for_malformed, _LONGEST_MESSAGE
        )

    @property
    def is_open(self) -> bool:
        return self._socket.fileno() >= 0

    @property
    def has_children(self) -> bool:
        return bool(self._children)

    def fork(self, request: bytes, descriptors: list[int], child: Child) -> None:
        try:
            self._launcher.share(descriptors)
            if not IS_LINUX:  # macOS may drop a socket that only a message refers to
                self._sent += map(os.dup, descriptors)
            socket.send_fds(self._socket, [request], descriptors)
        except OSError as error:
            self._loop.call(partial(child.on_exit, 1, f"it could not be forked: {error.strerror}"))
        else:
            self._forking.append(child)

    def _hear(self, news: str, pid: int, code: int) -> None:
        is_child = pid in self._children
        if news == "exited":
            if is_child:  # or it was reaped as an orphan
                self._child_exited(pid, code)
        elif news == "over limit":
            if is_child:
                self._children[pid].on_over_limit()
        elif not self._forking or is_child:
            self._receiver.refuse()
        elif news == "not forked":
            self._forking.popleft().on_exit(1, f"it could not be forked: {os.strerror(code)}")
        else:
            self._children[pid] = self._forking.popleft()
            self._children[pid].on_fork(pid)
            if self._launcher.starts_children:
                self._loop.children[pid] = partial(self._orphan_exited, pid)

    def _end_for_malformed(self) -> None:
        self._fault = "sent a malformed message, and was killed"
        self._launcher.signal(self.pid, signal.SIGKILL)

    def _child_exited(self, pid: int, code: int) -> None:
        if self._launcher.starts_children:
            self._loop.children.pop(pid, None)
        self._children.pop(pid).on_exit(code)

    def _orphan_exited(self, pid: int, code: int) -> None:
        processes.end_children(self._loop.children)  # as the template would have
        self._child_exited(pid, code)

    def _exited(self, code: int) -> None:
        while self.is_open and self._receiver.read():
            pass
        self.close()
        while self._forking:
            ending = self._fault or processes.describe_exit(code)
            self._forking.popleft().on_exit(1, f"the process that forks workers {ending}")
        self._loop.reap()
        orphans = processes.children(os.getpid()) if self._launcher.starts_children else []
        for pid, child in list(self._children.items()):
            if pid in orphans:
                child.on_orphaned()
            elif pid in self._children:  # reaped, and never reported
                self._orphan_exited(pid, -signal.SIGKILL)

    def close(self) -> None:
        """The template ends whatever still runs below it, and exits."""
        if self.is_open:
            self._loop.watch(self._socket.fileno(), None)
            self._socket.close()
            for descriptor in (self._lifeline, *self._sent):
                os.close(descriptor)
