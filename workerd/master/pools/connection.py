"""The master's ends of the sockets and pipes that lead to one worker. See `protocol/wire.py`."""

import contextlib
import fcntl
import os
import socket
import sys
import termios
from collections.abc import Callable

from workerd.core.attempt import Ticket
from workerd.master.loop import Loop, Sender
from workerd.protocol import wire

_PIPE_SIZE = 1 << 18
_scratch = bytearray(1 << 20)  # one read takes all that a pipe holds, so no frame is ever cut


class Connection:
    def __init__(self, loop: Loop, on_frames: Callable[[], None]) -> None:
        self._loop = loop
        self._batch = 0
        with contextlib.ExitStack() as on_error:
            messages, their_messages = map(on_error.enter_context, socket.socketpair())
            tokens, self._their_tokens = map(on_error.enter_context, socket.socketpair())
            self._frames, their_frames = os.pipe()
            their_lifeline, self._lifeline = os.pipe()
            on_error.pop_all()
        self._messages = Sender(loop, messages)
        self._tokens = Sender(loop, tokens)
        with contextlib.suppress(PermissionError, AttributeError):  # only Linux can
            fcntl.fcntl(self._frames, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        os.set_blocking(self._frames, False)
        their_tokens = os.dup(self._their_tokens.fileno())
        self.their_ends = [their_messages.detach(), their_tokens, their_frames, their_lifeline]
        self.listen(on_frames)

    def listen(self, on_frames: Callable[[], None] | None) -> None:
        self._loop.watch(self._frames, on_frames)

    def send_jobs(self, tickets: list[Ticket]) -> None:
        self._batch += 1
        token = wire.TOKEN.pack(self._batch & 0xFFFFFFFF)
        orders = [
            (t.seq, t.id, t.task, t.args, t.attempts + 1, t.context, t.shares) for t in tickets
        ]
        self._messages.send(wire.message(wire.BATCH, token, orders))
        self._tokens.send(token * len(tickets))

    def tell(self, kind: int, seq: int, value: object = None) -> None:
        self._messages.send(wire.message(kind, seq, value))

    def count_tokens(self) -> int:
        """How many of the jobs that it was sent it has not started."""
        unread = fcntl.ioctl(self._their_tokens, termios.FIONREAD, bytes(4))
        size = int.from_bytes(unread, sys.byteorder) + len(self._tokens.unsent)
        return size // wire.TOKEN.size

    def take_tokens(self) -> int:
        """The same, and now it never will."""
        size = len(self._tokens.unsent)
        self._tokens.unsent.clear()
        with contextlib.suppress(BlockingIOError, ConnectionResetError):  # a task scribbled on it
            while data := self._their_tokens.recv(1 << 18, socket.MSG_DONTWAIT):
                size += len(data)
        return size // wire.TOKEN.size

    def end_tokens(self) -> None:
        """Tells the worker that no more jobs will come."""
        self._tokens.close()

    def read(self) -> bytes:
        try:
            size = os.readv(self._frames, [_scratch])
        except BlockingIOError:
            return b""
        if not size:
            self.listen(None)
        return bytes(memoryview(_scratch)[:size])

    def close(self) -> None:
        """This also kills the worker's process group."""
        self.listen(None)
        self._messages.close()
        self._tokens.close()
        self._their_tokens.close()
        os.close(self._frames)
        os.close(self._lifeline)
