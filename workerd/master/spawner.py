"""The master's handle on the spawner, and the launcher that goes through it."""

import contextlib
import copy
import os
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError
from workerd.core.pools import Options, Program
from workerd.master.loop import Loop
from workerd.master.spawn import spawn
from workerd.protocol import spawner
from workerd.protocol.launch import python_command

_PATIENCE = 30.0


class Spawner:
    def __init__(self, file: str) -> None:
        """Must be called as root."""
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(_PATIENCE)
        with theirs:
            command = python_command("workerd.spawner", ignore_environment=True)
            self.pid = spawn(command, os.environ, {"master": theirs.fileno()}, {"file": file})

    def ask(self, request: spawner.Request, descriptors: Sequence[int] = ()) -> int:
        """It holds the loop up, but only when a pool gets new code or a new template."""
        try:
            socket.send_fds(self._socket, [spawner.encode(request)], descriptors)
            packet = self._socket.recv(spawner.MOST_BYTES)
        except OSError:
            packet = b""
        if not packet:
            self.close()  # a late answer would be taken for the next one
            raise CatalogError("the spawner does not answer")
        answer: spawner.Answer = spawner.decode_answer(packet)
        if answer.problems:
            raise CatalogError(*answer.problems)
        return answer.number

    def tell(self, request: spawner.Request) -> None:
        with contextlib.suppress(OSError):  # it has gone, and so have its processes
            self._socket.send(spawner.encode(request))

    def close(self) -> None:
        """It ends whatever still runs below it, and exits."""
        self._socket.close()


class UserLauncher:
    """For a pool with a user of its own, whose secrets and code the master never sees."""

    starts_children = False

    def __init__(
        self, loop: Loop, root: Spawner, catalog: Catalog, pool: str, inherited: Mapping[str, int]
    ) -> None:
        self._loop = loop
        self._spawner = root
        self._inherited = inherited
        self._release = root.ask(spawner.Open(pool, catalog.files))

    def duplicate(self) -> "UserLauncher":
        other = copy.copy(self)
        other._release = self._spawner.ask(spawner.Copy(self._release))
        return other

    def start(
        self,
        program: Program,
        options: Options,
        descriptors: Mapping[str, int],
        on_exit: Callable[[int], object],
    ) -> int:
        given: dict[Any, int] = {**self._inherited, **descriptors}
        self.share(list(descriptors.values()))
        exit_pipe, their_end = os.pipe()
        try:
            request = spawner.Start(self._release, program, options, list(given))
            pid = self._spawner.ask(request, [*given.values(), their_end])
        except CatalogError:
            os.close(exit_pipe)
            raise
        finally:
            os.close(their_end)

        def exited() -> None:
            code = os.read(exit_pipe, 16)  # nothing, if the spawner has died
            self._loop.watch(exit_pipe, None)
            os.close(exit_pipe)
            on_exit(int(code) if code else -signal.SIGKILL)

        self._loop.watch(exit_pipe, exited)
        return pid

    def share(self, descriptors: list[int]) -> None:
        """A pipe is its maker's, so another user could not open it again, as /dev/stdout does."""
        for descriptor in descriptors:
            os.fchmod(descriptor, 0o666)

    def signal(self, pid: int, number: int) -> None:
        self._spawner.tell(spawner.Signal(self._release, pid, number))

    def close(self) -> None:
        self._spawner.tell(spawner.Close(self._release))
