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
    from collections.abc import Callable
    from typing import Any

    # seq, id, task, args, attempt, context, shares
    Order = tuple[int, str, str, str, int, dict[str, Any] | None, bool]
    Report = tuple[int, int, bytes, float]  # the frame's kind, seq and body, and when it started


class Closed(BaseException):
    """The master has no more work for this worker."""


def is_too_late(context: dict[str, Any]) -> bool:
    """Whether a job has expired on its way here."""
    return "start_by" in context and bool(time.monotonic() > context["start_by"])


class Channel:
    def __init__(self, messages: int, tokens: int, frames: int, setup: dict[str, Any]) -> None:
        self.messages = socket.socket(fileno=messages)
        self.tokens = socket.socket(fileno=tokens)
        for each in (self.messages, self.tokens):
            each.setblocking(True)  # whatever default timeout the app has set
        self.frames = frames
        self.spool: str = setup["spool"]
        self.cancelled: list[int] = []
        self.on_cancel: Callable[[], object] = lambda: None  # a checkpoint may be what reads one
        self._limits = setup["limits"]
        self._marker: bytes = setup["marker"]
        self._buffer = bytearray()
        self._batches: deque[tuple[bytes, list[Order]]] = deque()
        self._token, self._orders = b"", iter(())  # type: tuple[bytes, Any]
        self._answers: dict[int, bool] = {}
        self._writing, self._asking = allocate_lock(), allocate_lock()

    def next_order(self, flags: int = 0) -> Order | None:
        """Take a job, for good. With MSG_DONTWAIT, None if there is none now."""
        try:
            token = self.tokens.recv(wire.TOKEN.size, flags)
        except BlockingIOError:
            return None
        if not token:
            raise Closed
        while token != self._token:  # what is left of earlier batches was taken back
            while not self._batches:
                self.read_messages()
            self._token, orders = self._batches.popleft()
            self._orders = iter(orders)
        return next(self._orders)  # type: ignore[no-any-return]

    def read_messages(self, flags: int = 0) -> None:
        try:
            data = self.messages.recv(1 << 18, flags)
        except BlockingIOError:
            return
        if not data:
            raise Closed
        self._buffer += data
        for kind, key, value in map(marshal.loads, wire.split_messages(self._buffer)):
            if kind == wire.BATCH:
                self._batches.append((key, value))
            elif kind == wire.GO_ON:
                self._answers[key] = value
            else:
                self.cancelled.append(key)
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
        with self._asking:
            self.send(wire.CHECKPOINT, seq, body)
            while seq not in self._answers:
                self.read_messages()
            return self._answers.pop(seq)
