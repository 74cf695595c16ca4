"""Run many async jobs at once, each with its own timeout, log and `current_job()`."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import sys
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any, TextIO

from workerd.api import threads
from workerd.api.context import CURRENT, RunningJob
from workerd.linux import libc
from workerd.protocol import wire
from workerd.worker import subprocesses
from workerd.worker.channel import DONT_WAIT, Closed, is_too_late

if TYPE_CHECKING:
    from workerd.worker.attempt import Attempts
    from workerd.worker.channel import Channel, Order, Report
    from workerd.worker.tasks import Task

_ALIVE_PERIOD = 0.5


class Sharing:
    """Lasts until no job is left running.

    The master decides how many there are, and sends only tasks with one folder and environment.
    """

    def __init__(
        self,
        channel: Channel,
        attempts: Attempts,
        tasks: dict[str, Task],
        reason_to_retire: Callable[[], str],
    ) -> None:
        self._channel = channel
        self._attempts = attempts
        self._tasks = tasks
        self._reason_to_retire = reason_to_retire
        self._loop = attempts.loop.get()
        self._context = contextvars.copy_context()
        self._running: dict[int, asyncio.Task[None]] = {}
        self._last: asyncio.Future[Report] = self._loop.create_future()
        self._is_open = True
        subprocesses.track()

    def run(self, first: Order) -> Report:
        """Returns the report of the job that ended last, to be sent once the process is clean."""
        channel, loop = self._channel, self._loop
        # Log handlers hold on to the streams, so it is their `write` that must change.
        streams = (sys.stdout, sys.stderr)
        for stream in streams:
            stream.write = self._writer(stream)  # type: ignore[method-assign, assignment, unused-ignore]
        channel.on_cancel = lambda: loop.call_soon_threadsafe(self._cancel)
        loop.add_reader(channel.tokens, self._take)
        loop.add_reader(channel.messages, self._listen)
        channel.is_listened_to = True
        channel.make_blocking()  # uvloop has just undone that
        self._alive_timer = loop.call_later(_ALIVE_PERIOD, self._send_alive)
        self._begin(first)
        self._cancel()
        try:
            while not self._last.done():
                # asyncio lets these out of the loop, though the job that awaits them gets them too.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    self._attempts.loop.run(self._last)
            return self._last.result()
        finally:
            self._take_no_more()
            channel.on_cancel = lambda: None
            self._alive_timer.cancel()
            loop.remove_reader(channel.messages)
            channel.is_listened_to = False
            for stream in streams:
                del stream.write

    def _writer(self, stream: TextIO) -> Callable[[str], int]:
        plain = stream.write

        def write(text: str) -> int:
            job: Any = CURRENT.get(None)
            if job is None:
                return plain(text)
            self._channel.send(wire.OUTPUT, job._seq, text.encode(errors="backslashreplace"))
            return len(text)

        return write

    def _send_alive(self) -> None:
        self._channel.send(wire.ALIVE)
        self._alive_timer = self._loop.call_later(_ALIVE_PERIOD, self._send_alive)

    def _take_no_more(self) -> None:
        self._is_open = False
        self._loop.remove_reader(self._channel.tokens)

    def _take(self) -> None:
        try:
            while self._is_open and (order := self._channel.next_order(DONT_WAIT)):
                seq, _, _, _, _, context, _ = order
                if context and is_too_late(context):
                    self._channel.send(wire.TOO_LATE, seq)
                else:
                    self._begin(order)
        except Closed:
            self._take_no_more()

    def _listen(self) -> None:
        try:
            self._channel.read_what_has_come()
        except Closed:
            self._loop.remove_reader(self._channel.messages)

    def _cancel(self) -> None:
        while self._channel.cancelled:
            if running := self._running.get(self._channel.cancelled.pop()):
                self._loop.call_soon(running.cancel)  # once it has begun, so that it reports

    def _begin(self, order: Order) -> None:
        attempt = self._attempt(order)
        self._running[order[0]] = self._loop.create_task(attempt, context=self._context.copy())
        if reason := self._reason_to_retire():
            self._take_no_more()
            self._channel.send(wire.RETIRING, body=reason.encode())

    async def _attempt(self, order: Order) -> None:
        seq, id, name, args, attempt, context, _ = order
        job = RunningJob(self._channel, seq, id, name, attempt, context)
        task, started = self._tasks[name], monotonic()
        kind, body = await self._attempts.run_shared(task, job, args)
        if pids := subprocesses.take(job):
            is_cut_off = self._running[seq].cancelling() or monotonic() - started >= task.timeout
            if is_cut_off and kind == wire.FAILED:
                await subprocesses.end(pids)
        while threads.are_busy(job):
            with contextlib.suppress(asyncio.CancelledError):  # only the master can end a thread
                await asyncio.sleep(threads.PERIOD)
        del self._running[seq]
        if self._running:
            libc.flush_c_streams()
            self._channel.send(kind, seq, body, started, monotonic())
        else:
            self._take_no_more()
            self._last.set_result((kind, seq, body, started))
