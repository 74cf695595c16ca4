"""A pool's `worker` as a process: start it, exchange lines with it, and notice its end."""

from __future__ import annotations

import os
import select
import socket

from workerd.builtins.program import find_program, spawn
from workerd.linux import libc, processes
from workerd.protocol import wire
from workerd.worker.channel import DONT_WAIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_ROOM_FOR_ESCAPES = 6  # JSON may spell one byte as \u0000
_ROOM_FOR_AN_ERROR = 1 << 20


class BrokenProtocol(Exception):
    """The program has written something that cannot be trusted."""


class Exited(Exception):
    """The program has ended, and all that it wrote has been read."""

    def __init__(self, code: int) -> None:
        super().__init__(processes.describe_exit(code))
        self.code = code


class Program:
    def __init__(self, setup: dict[str, Any]) -> None:
        """It prints where this process does, so its output takes no detour."""
        argv, env = setup["worker"], dict(os.environ)
        file = find_program(argv[0], [setup["cwd"], setup["release_folder"]], env)
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.pid = spawn(file, argv, env, [0, 1, 2, theirs.fileno()])
        self._exit_notice = libc.exit_notice(self.pid)
        self._longest_line = _ROOM_FOR_ESCAPES * setup["limits"]["result"] + _ROOM_FOR_AN_ERROR
        self._lines: list[bytes] = []
        self._unfinished = bytearray()
        self._own_poll = self.poll_with()
        self.last_sent = ""  # the verb
        self.left_unread = False  # it closed its end before it had read the last line

    def poll_with(self, *others: socket.socket) -> select.poll:
        poll = select.poll()
        poll.register(self._exit_notice, select.POLLIN)
        for each in (self._socket, *others):
            poll.register(each, select.POLLIN)
        return poll

    def send(self, verb: str, number: int, text: str = "") -> None:
        """Goes on reading while it waits for room, since the program may be waiting for that."""
        self.last_sent = verb
        unsent: bytes | memoryview = f"{verb} {number} {text}\n".encode()
        while True:
            try:
                sent = self._socket.send(unsent, DONT_WAIT)
            except BlockingIOError:
                sent = 0
            except ConnectionError:
                self.left_unread = True
                return
            if sent == len(unsent):
                return
            unsent = memoryview(unsent)[sent:]
            poll = self.poll_with()
            poll.modify(self._socket, select.POLLIN | select.POLLOUT)
            if self._exit_notice in dict(poll.poll()) or self._read() == b"":
                return

    def receive(self, poll: select.poll | None = None, timeout: float | None = None) -> list[bytes]:
        """The lines that have come. Returns early for the other sockets of `poll`."""
        if not self._lines:
            milliseconds = None if timeout is None else timeout * 1000
            ready = (poll or self._own_poll).poll(milliseconds)
            data = self._read()
            if data == b"" or (data is None and self._exit_notice in dict(ready)):
                self._raise_its_end()
        lines, self._lines = self._lines, []
        return lines

    def put_back(self, lines: list[bytes]) -> None:
        self._lines[:0] = lines

    def _read(self) -> bytes | None:
        """None if nothing has come, and empty at the end."""
        try:
            data = self._socket.recv(1 << 16, DONT_WAIT)
        except BlockingIOError:
            return None
        except ConnectionError:
            self.left_unread = True
            return b""
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._lines += lines
        if rest:
            self._unfinished += rest
            if len(self._unfinished) > self._longest_line:
                raise BrokenProtocol("it wrote a line that is far over limits.result")
        return data

    def _raise_its_end(self) -> NoReturn:
        if not processes.wait_for_exit(self.pid, wire.GRACE):
            raise BrokenProtocol("it closed descriptor 3")
        raise Exited(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))

    def finish(self) -> None:
        """Tell it that no more jobs will come, and wait while it runs its exit hooks."""
        self._socket.shutdown(socket.SHUT_WR)
        os.waitpid(self.pid, 0)
