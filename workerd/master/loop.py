"""The master's event loop: descriptors, timers, signals, children and calls from other threads."""

import contextlib
import math
import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec

from workerd.linux import IS_LINUX, processes
from workerd.master.timer_heap import Callback as Callback
from workerd.master.timer_heap import Timer as Timer
from workerd.master.timer_heap import TimerHeap
from workerd.protocol import wire

if IS_LINUX:
    from select import epoll  # whose masks are those of `poll`
else:
    from workerd.linux.portable import Poller as epoll  # type: ignore[assignment]


class Loop:
    def __init__(self) -> None:
        self.children: dict[int, Callable[[int], object]] = {}  # by pid; gets the exit code
        self._epoll = epoll()
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        self._timers = TimerHeap()
        self.later = self._timers.later
        self._calls: deque[Callback] = deque()
        self._wake_read, self._wake_write = os.pipe()
        os.set_blocking(self._wake_read, False)
        os.set_blocking(self._wake_write, False)
        signal.set_wakeup_fd(self._wake_write, warn_on_full_buffer=False)
        self.watch(self._wake_read, lambda: os.read(self._wake_read, 1 << 16))
        self.on_signal(signal.SIGCHLD, self.reap)

    def on_signal(self, number: int, callback: Callback) -> None:
        signal.signal(number, lambda *_: self._calls.append(callback))

    def reap(self) -> None:
        for pid, code in processes.reap():
            if callback := self.children.pop(pid, None):
                callback(code)

    def call(self, callback: Callback) -> None:
        """Run `callback` in the loop. Any thread may ask."""
        self._calls.append(callback)
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_write, b"\0")

    def watch(self, descriptor: int, callback: Callback | None, writing: bool = False) -> None:
        """Call `callback` whenever the descriptor is ready; None stops that."""
        known = descriptor in self._readers or descriptor in self._writers
        table = self._writers if writing else self._readers
        if callback:
            table[descriptor] = callback
        else:
            table.pop(descriptor, None)
        mask = 0
        if descriptor in self._readers:
            mask |= select.POLLIN
        if descriptor in self._writers:
            mask |= select.POLLOUT
        if mask and known:
            self._epoll.modify(descriptor, mask)
        elif mask:
            self._epoll.register(descriptor, mask)
        elif known:
            self._epoll.unregister(descriptor)

    def accept(self, server: socket.socket, serve: Callable[[socket.socket], object]) -> None:
        """Hand each client of `server` to `serve`, until `server` is closed."""

        def take() -> None:
            try:
                client, _ = server.accept()
            except OSError:  # out of descriptors: the client can wait, and the loop must not spin
                self.watch(server.fileno(), None)
                self.later(0.1, lambda: self.accept(server, serve))
            else:
                serve(client)

        if server.fileno() >= 0:
            server.setblocking(False)
            self.watch(server.fileno(), take)

    def turn(self, until: float) -> None:
        """Wait for something to happen, at most until the monotonic time `until`, and handle it."""
        now = time.monotonic()
        until = min(until, self._timers.next_due(), now + 3600)
        wait = 0 if self._calls else max(until - now, 0)
        for descriptor, mask in self._epoll.poll(wait):
            if mask & ~select.POLLOUT and (reader := self._readers.get(descriptor)):
                reader()
            if mask & ~select.POLLIN and (writer := self._writers.get(descriptor)):
                writer()
        for _ in range(len(self._calls)):
            self._calls.popleft()()
        self._timers.run_due()


class Receiver:
    """Hands the fields of each `wire.message_for_master` from a child's socket to `handle`.

    After one that is too long, or is not of the type `shape`, it reads no more.
    """

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        shape: Any,
        handle: Callable[..., None],
        on_malformed: Callback = lambda: None,
        most_bytes: float = math.inf,
    ) -> None:
        self._loop = loop
        self._socket = connection
        self._decode = msgspec.json.Decoder(shape).decode
        self._handle = handle
        self._on_malformed = on_malformed
        self._most_bytes = most_bytes
        self._buffer = bytearray()
        self._is_refused = False
        loop.watch(connection.fileno(), self.read)

    def read(self) -> bool:
        """Returns whether there may be more."""
        if self._is_refused:
            return False
        try:
            data = self._socket.recv(1 << 18, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.watch(self._socket.fileno(), None)
        self._buffer += data
        for body in wire.split_messages(self._buffer):
            try:
                fields = self._decode(body)
            except ValueError:
                self.refuse()
            else:
                self._handle(*fields)
            if self._is_refused:
                return False
        if len(self._buffer) > self._most_bytes:
            self.refuse()
        return bool(data)

    def refuse(self) -> None:
        """Also for a message that has the right shape, and cannot be true."""
        self._is_refused = True
        self._loop.watch(self._socket.fileno(), None)
        self._on_malformed()


class Sender:
    """Writes to a socket without ever blocking the loop."""

    def __init__(self, loop: Loop, connection: socket.socket) -> None:
        self._loop = loop
        self.socket = connection
        self.unsent = bytearray()
        self._watching = False

    def send(self, data: bytes) -> None:
        self.unsent += data
        if not self._watching:
            self._flush()

    def _flush(self) -> None:
        try:
            del self.unsent[: self.socket.send(self.unsent, socket.MSG_DONTWAIT)]
        except BlockingIOError:
            pass
        except OSError:  # the other end has gone, which its owner learns by other means
            self.unsent.clear()
        if self._watching != bool(self.unsent):
            self._watching = not self._watching
            self._loop.watch(self.socket.fileno(), self._flush if self.unsent else None, True)

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            self._loop.watch(self.socket.fileno(), None)
            self._loop.watch(self.socket.fileno(), None, writing=True)
            self._watching = False
            self.socket.close()
