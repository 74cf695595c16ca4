"""A worker's end of the wire."""

from __future__ import annotations

import marshal
import os
import socket
import time
from _thread import allocate_lock
from collections import deque

from workerd.core.jsontext import check_limits
from workerd.protocol import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from workerd.api.context import RunningJob
    from workerd.api.steps.workflow import Workflow
    from workerd.worker.steps import WireSteps

    # seq, id, task, args, attempt, context, shares
    Order = tuple[int, str, str, str, int, dict[str, Any] | None, bool]
    Report = tuple[int, int, bytes, float]  # the frame's kind, seq and body, and when it started


DONT_WAIT = int(socket.MSG_DONTWAIT)  # a plain int is passed faster than the enum


class Closed(BaseException):
    """The master has no more work for this worker."""


def is_too_late(context: dict[str, Any]) -> bool:
    """Whether a job has expired on its way here."""
    return "start_by" in context and bool(time.monotonic() > context["start_by"])


class Channel:
    def __init__(self, messages: int, tokens: int, frames: int, setup: dict[str, Any]) -> None:
        self.messages = socket.socket(fileno=messages)
        self.tokens = socket.socket(fileno=tokens)
        self.make_blocking()  # whatever default timeout the app has set
        self.frames = frames
        self.spool: str = setup["spool"]
        self.cancelled: set[int] = set()
        self.on_cancel: Callable[[], object] = lambda: None  # a checkpoint may be what reads one
        self.is_listened_to = False  # by an event loop
        self._steps: WireSteps | None = None
        self._limits = setup["limits"]
        self._marker: bytes = setup["marker"]
        self._buffer = bytearray()
        self._batches: deque[tuple[bytes, list[Order]]] = deque()
        self._token = b""
        self._orders: Iterator[Order] = iter(())
        self._answers: dict[int, Any] = {}
        self._writing = allocate_lock()
        self._reading = allocate_lock()  # any thread may wait for an answer
        self._asking = allocate_lock()

    def make_blocking(self) -> None:
        self.messages.setblocking(True)
        self.tokens.setblocking(True)

    def next_order(self, flags: int = 0) -> Order | None:
        """Take a job, for good. With DONT_WAIT, None if there is none now."""
        try:
            token = self.tokens.recv(wire.TOKEN.size, flags)
        except BlockingIOError:
            return None
        if not token:
            raise Closed
        while token != self._token:  # what is left of earlier batches was taken back
            self.read_until(lambda: self._batches)
            self._token, orders = self._batches.popleft()
            self._orders = iter(orders)
        return next(self._orders)

    def read_what_has_come(self) -> None:
        """Unless another thread is reading."""
        if self._reading.acquire(blocking=False):
            try:
                self._read(DONT_WAIT)
            finally:
                self._reading.release()

    def read_until(self, has_come: Callable[[], object]) -> None:
        while not has_come():
            with self._reading:
                if not has_come():
                    self._read()

    def _read(self, flags: int = 0) -> None:
        try:
            data = self.messages.recv(1 << 16, flags)  # a larger buffer is slow to allocate
        except BlockingIOError:
            return
        if not data:
            raise Closed
        self._buffer += data
        for kind, key, value in map(marshal.loads, wire.split_messages(self._buffer)):
            if kind == wire.BATCH:
                if self.cancelled:  # one that came too late is not for the job's next attempt
                    self.cancelled.difference_update(order[0] for order in value)
                self._batches.append((key, value))
            elif kind == wire.GO_ON:
                self._answers[key] = value
            elif kind == wire.STEP_ANSWERS:
                assert self._steps
                self._steps.hear(value)
            else:
                self.cancelled.add(key)
                self.on_cancel()

    def send(
        self, kind: int, seq: int = 0, body: bytes = b"", started: float = 0, ended: float = 0
    ) -> None:
        with self._writing:
            if len(body) > wire.MAX_BODY:
                last = len(body) - wire.MAX_BODY
                for start in range(0, last, wire.MAX_BODY):
                    self._frame(
                        wire.PART, seq, body[start : min(start + wire.MAX_BODY, last)], 0, 0
                    )
                body = body[last:]
            self._frame(kind, seq, body, started, ended)

    def _frame(self, kind: int, seq: int, body: bytes, started: float, ended: float) -> None:
        frame = self._marker + wire.HEAD.pack(kind, len(body), seq, started, ended) + body
        try:
            os.write(self.frames, frame)
        except BlockingIOError:  # a child, such as node, made the shared pipe non-blocking
            os.set_blocking(self.frames, True)
            os.write(self.frames, frame)

    def progress(self, seq: int, report: str) -> None:
        self.send(wire.PROGRESS, seq, report.encode())

    def checkpoint(self, seq: int, saved: str) -> bool:
        body = check_limits(saved, self._limits["result"], self._limits["nesting"])
        return bool(self.ask(wire.CHECKPOINT, seq, body))

    def ask(self, kind: int, seq: int, body: bytes) -> Any:
        """Send a frame about a running job, and wait for the value of the master's `GO_ON`."""
        with self._asking:
            self.send(kind, seq, body)
            self.read_until(lambda: seq in self._answers)
            return self._answers.pop(seq)

    def workflow_of(self, job: RunningJob) -> Workflow:
        from workerd.api.steps.workflow import workflow_of

        return workflow_of(job, self._step_link)

    def _step_link(self) -> WireSteps:
        from workerd.worker.steps import WireSteps

        self._steps = self._steps or WireSteps(self, self._limits)
        return self._steps
