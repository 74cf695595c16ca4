"""Run many jobs of one async task at once, each with its own timeout, log and `current_job()`."""

from __future__ import annotations

import asyncio
import socket
import sys
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any, TextIO

from workerd.api.context import CURRENT, RunningJob
from workerd.protocol import wire
from workerd.worker.channel import Closed

if TYPE_CHECKING:
    from workerd.worker.attempt import Attempts
    from workerd.worker.channel import Channel, Order
    from workerd.worker.tasks import Task


class Sharing:
    """Lasts until no job is left running. The master decides how many there are."""

    def __init__(
        self, channel: Channel, attempts: Attempts, task: Task, may_take_more: Callable[[], bool]
    ) -> None:
        self._channel, self._attempts, self._task = channel, attempts, task
        self._may_take_more = may_take_more
        self._loop = attempts.loop
        self._running: dict[int, asyncio.Task[None]] = {}
        self._all_done = self._loop.create_future()
        self._open = True

    def run(self, first: Order) -> None:
        channel, loop = self._channel, self._loop
        # Log handlers hold on to the streams, so it is their `write` that must change.
        streams = (sys.stdout, sys.stderr)
        for stream in streams:
            stream.write = self._writer(stream)  # type: ignore[method-assign, assignment, unused-ignore]
        loop.add_reader(channel.tokens, self._take)
        loop.add_reader(channel.messages, self._listen)
        self._begin(first)
        try:
            loop.run_until_complete(self._all_done)
        finally:
            self._take_no_more()
            loop.remove_reader(channel.messages)
            for stream in streams:
                del stream.write

    def _writer(self, stream: TextIO) -> Callable[[str], int]:
        plain = stream.write

        def write(text: str) -> int:
            job: Any = CURRENT.get(None)
            if job is None or job._seq not in self._running:
                return plain(text)
            self._channel.send(wire.OUTPUT, job._seq, text.encode(errors="backslashreplace"))
            return len(text)

        return write

    def _take_no_more(self) -> None:
        self._open = False
        self._loop.remove_reader(self._channel.tokens)

    def _take(self) -> None:
        try:
            while self._open and (order := self._channel.next_order(socket.MSG_DONTWAIT)):
                self._begin(order)
        except Closed:
            self._take_no_more()
        self._listen()

    def _listen(self) -> None:
        try:
            self._channel.read_messages(socket.MSG_DONTWAIT)
        except Closed:
            self._loop.remove_reader(self._channel.messages)
        while self._channel.cancelled:
            if running := self._running.get(self._channel.cancelled.pop()):
                self._loop.call_soon(running.cancel)  # once it has begun, so that it reports

    def _begin(self, order: Order) -> None:
        self._running[order[0]] = self._loop.create_task(self._attempt(order))
        if not self._may_take_more():
            self._take_no_more()

    async def _attempt(self, order: Order) -> None:
        seq, id, name, args, attempt, context, _ = order
        job, started = RunningJob(self._channel, seq, id, name, attempt, context), monotonic()
        kind, body = await self._attempts.run_shared(self._task, job, args)
        del self._running[seq]
        if not self._running:  # before the report, after which any task's job may come
            self._take_no_more()
            self._all_done.set_result(None)
        self._channel.send(kind, seq, body, started, monotonic())
