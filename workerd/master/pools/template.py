"""The master's handle on a template process."""

import os
import socket
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from workerd.config.environment import task_environment
from workerd.config.load import Loader
from workerd.core.errors import CatalogError, WorkerdError
from workerd.core.parsing.values import show_duration
from workerd.linux.fence import Fence
from workerd.linux.processes import describe_exit
from workerd.master.loop import Loop, Receiver
from workerd.master.spawn import spawn
from workerd.protocol import wire


class Template:
    def __init__(
        self,
        loop: Loop,
        loader: Loader,
        locks: list[int],
        on_loaded: Callable[[WorkerdError | None], object],
        fence: Fence | None = None,
    ) -> None:
        """`on_loaded` hears once whether the task code could be imported."""
        self._loop, self.loader, self.catalog = loop, loader, loader.catalog
        self._on_loaded: Callable[[WorkerdError | None], object] | None = on_loaded
        self.on_exit: Callable[[], object] = lambda: None
        self.alive = True
        # 0xff is in no UTF-8 text, so no result can hold the marker.
        self.marker = b"\xff" + os.urandom(wire.MARKER_SIZE - 1)
        self._forking: deque[Callable[[int | None, str | None], object]] = deque()
        env = task_environment(self.catalog)
        self._socket, theirs = socket.socketpair()
        their_lifeline, self._lifeline = os.pipe()
        with theirs:
            descriptors = [theirs.fileno(), their_lifeline, *locks]
            descriptors += [fence.descriptor] if fence else []
            setup = {"marker": self.marker, "fenced": bool(fence)}
            self.pid = spawn("workerd.worker.template", self.catalog, env, descriptors, **setup)
        os.close(their_lifeline)
        loop.children[self.pid] = self._exited
        self._receiver = Receiver(loop, self._socket, self._hear)
        self._deadline = loop.later(self.catalog.pool.start_timeout, self._timed_out)

    def fork(
        self,
        descriptors: list[int],
        callbacks: bool,
        then: Callable[[int | None, str | None], object],
    ) -> None:
        """`then` gets the worker's pid, or why there is none."""
        try:
            socket.send_fds(self._socket, [b"c" if callbacks else b"w"], descriptors)
        except OSError as error:
            self._loop.call(partial(then, None, error.strerror))
        else:
            self._forking.append(then)

    def _hear(self, kind: str, first: Any, second: Any) -> None:
        if kind == "loaded":
            self._loaded(first, second)
        elif kind == "forked":
            self._forking.popleft()(first, second)
        elif on_exit := self._loop.children.pop(first, None):
            on_exit(second)

    def _loaded(self, found: dict[str, Any], problems: list[str]) -> None:
        try:
            if (self.catalog.discover or found) and not problems:
                self.loader.add_discovered(found)
        except CatalogError as error:
            problems = list(error.problems)
        self._report(CatalogError(*problems) if problems else None)

    def _report(self, error: WorkerdError | None) -> None:
        self._deadline.cancel()
        on_loaded, self._on_loaded = self._on_loaded, None
        if error:
            self.close()
        if on_loaded:
            on_loaded(error)

    def _timed_out(self) -> None:
        limit = show_duration(self.catalog.pool.start_timeout)
        self._report(
            WorkerdError(f"importing the task code took over {limit} (pool.start_timeout)")
        )

    def _exited(self, code: int) -> None:
        while self.alive and self._receiver.read():
            pass
        self._report(WorkerdError(f"the process that imports the task code {describe_exit(code)}"))
        while self._forking:
            self._forking.popleft()(None, "its template has died")
        self.on_exit()

    def close(self) -> None:
        """The template ends whatever still runs below it, and exits."""
        if self.alive:
            self.alive = False
            self._deadline.cancel()
            self._loop.watch(self._socket.fileno(), None)
            self._socket.close()
            os.close(self._lifeline)


def load_task_code(loader: Loader) -> None:
    """Import every task in a throwaway template, and add the discovered ones to the catalog."""
    loop, errors = Loop(), list[WorkerdError | None]()
    template = Template(loop, loader, [], errors.append)
    while not errors:
        loop.turn(float("inf"))
    template.close()
    while loop.children:
        loop.turn(float("inf"))
    if errors[0]:
        raise errors[0]
