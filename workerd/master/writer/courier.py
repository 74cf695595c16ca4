"""The courier: a process that claims files during a flood, while the writer stores the last batch.

Claiming a file costs more than storing its job, and a thread could not do it at the same time.
The courier takes only what plainly is a finished file, and hands every other name back.
"""

import contextlib
import marshal
import os
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from itertools import islice

import msgspec
from setproctitle import setproctitle

from workerd.core.catalog import Catalog
from workerd.linux.files import sync_folder
from workerd.linux.processes import wait_for_exit
from workerd.master.spawn import spawn
from workerd.protocol import wire
from workerd.spool.claims import Claimed
from workerd.spool.pickup import Pickup, Stranded, ignore_lease_breaks
from workerd.spool.watch import Watcher

FLOOD = 2000  # waiting files that are worth a process
_MOST_PUT_OFF = 50_000  # stored files whose removal waits for the end of the flood
_REST = 10.0  # after a courier that was of no use
_ENV = {"LANG": "C.UTF-8"}  # with none at all, setproctitle does nothing
_Names = dict[bytes, int]
# With the last serial, the largest file, the most bytes, and the stored files to remove.
_Order = tuple[_Names, int, int, int, list[bytes]]
_Load = tuple[list[Claimed], _Names, int]  # what it took, what it left, the last serial


class Courier:
    """The writer's side. While a batch is out, nobody else may claim: serials must rise."""

    def __init__(
        self,
        pickup: Pickup,
        watcher: Watcher,
        tidy: Callable[[list[Claimed]], None],
        locks: list[int],
    ) -> None:
        self._pickup, self._watcher, self._tidy, self._locks = pickup, watcher, tidy, locks
        self._put_off: deque[Claimed] = deque()
        self._to_remove: list[Claimed] = []
        self._socket: socket.socket | None = None
        self._pid = 0
        self._ready = False
        self._rest_until = 0.0
        self.out = False

    def order(self, catalog: Catalog, most_files: int, most_bytes: int) -> None:
        """Have the next files claimed, if they are many."""
        ready, backlog = self._watcher.ready, self._watcher.backlog
        if self._socket is None:
            if backlog >= FLOOD and time.monotonic() >= self._rest_until:
                self._start(catalog)
        elif not backlog:
            self.dismiss()
        elif ready and self._has_booted(self._socket):
            names = {name: ready.pop(name) for name in list(islice(ready, most_files))}
            self.out = True
            stored, self._to_remove = [file.path for file in self._to_remove], []
            pickup = self._pickup
            _send(self._socket, (names, pickup.serial, pickup.largest, most_bytes, stored))

    def take_over(self, stored: list[Claimed]) -> list[Claimed]:
        """Put off the removal of files, since jobs are waiting. Returns those to retire now.

        In a long flood the courier removes the oldest between two claims, where that contends for
        no folder and no GIL. What it fails to remove goes when intake next resumes.
        """
        if not self.out:
            return stored
        for file in stored:
            file.data = None
        self._put_off += stored
        due = [self._put_off.popleft() for _ in range(len(self._put_off) - _MOST_PUT_OFF)]
        self._to_remove += [file for file in due if not file.keep]
        return [file for file in due if file.keep]

    def _start(self, catalog: Catalog) -> None:
        self._rest_until = time.monotonic() + _REST
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):  # the writer can do without
            # It holds the workers' lock, so the next daemon starts only after its last claim.
            self._pid = spawn(__name__, catalog, _ENV, [theirs.fileno(), *self._locks])
            self._socket, self._ready = ours, False

    def _has_booted(self, connection: socket.socket) -> bool:
        if not self._ready:
            with contextlib.suppress(BlockingIOError):
                self._ready = bool(connection.recv(1, socket.MSG_DONTWAIT))
                connection.settimeout(5)
                if not self._ready:
                    self.dismiss()
        return self._ready

    def collect(self) -> tuple[list[Claimed], int]:
        """Its claims, already synced, and how many names it has put back at the front.

        Raises OSError if the courier has failed; what it claimed is then left over.
        """
        assert self._socket
        load = msgspec.msgpack.decode(_receive(self._socket), type=_Load)
        files, left, self._pickup.serial = load
        self.out = False
        if left:
            self._watcher.ready = left | self._watcher.ready
        if files:
            self._rest_until = 0
        else:
            self._rest_until = time.monotonic() + _REST
            self.dismiss()
        return files, len(left)

    def dismiss(self) -> None:
        if self._socket:
            if self.out:  # it must have stopped before anybody looks at what is left over
                self._rest_until = time.monotonic() + _REST
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)
                    wait_for_exit(self._pid, None)
                self._watcher.start_over()
            self._socket.close()
            self._socket, self.out = None, False
            stored = [*self._to_remove, *self._put_off]
            self._to_remove, self._put_off = [], deque()
            self._tidy(stored)


def _send(connection: socket.socket, value: _Order | _Load) -> None:
    connection.sendall(wire.with_length(msgspec.msgpack.encode(value)))


def _receive(connection: socket.socket) -> bytes:
    buffer = bytearray()
    while not (bodies := wire.split_messages(buffer)):
        if not (data := connection.recv(1 << 18)):
            raise ConnectionResetError("the process that claims files has ended")
        buffer += data
    return bodies[0]


def main() -> None:
    setproctitle("workerd: courier")
    ignore_lease_breaks()
    setup = marshal.loads(sys.stdin.buffer.read())
    writer, unwatched = socket.socket(fileno=setup["descriptors"][0]), Watcher(b"", lambda: None)
    pickup = Pickup(setup["catalog"]["spool"], unwatched, refuse=lambda *_: None)
    pickup.only_if_sure = True  # it has no events to go by
    with contextlib.suppress(OSError, Stranded):  # the writer meets the same error, and reports it
        writer.sendall(b"!")
        while True:
            order = msgspec.msgpack.decode(_receive(writer), type=_Order)
            names, pickup.serial, pickup.largest, most_bytes, stored = order
            for path in stored:
                os.unlink(path)
            unwatched.ready = dict(names)
            files = pickup.claim(len(names), most_bytes, on_error=lambda _: None)
            sync_folder(pickup.folder)
            for file in files:
                del names[file.name]
            _send(writer, (files, names, pickup.serial))
