"""A worker's way to the stored steps of its jobs. Any thread or coroutine may ask."""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from functools import partial

from workerd.api.steps.history import HistoryCache
from workerd.protocol import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future
    from collections.abc import Callable
    from typing import Any

    from workerd.core.steps import Answer, Request
    from workerd.worker.channel import Channel


class WireSteps:
    def __init__(self, channel: Channel, limits: dict[str, int]) -> None:
        self.limits = limits
        self.histories = HistoryCache()
        self._channel = channel
        self._numbers = itertools.count()
        self._answers: dict[int, Answer] = {}
        self._futures: dict[int, Future[Answer]] = {}
        self._listeners: Counter[AbstractEventLoop] = Counter()

    def post(self, seq: int, request: Request) -> Callable[[], Answer]:
        number = next(self._numbers)
        self._channel.send(wire.STEP, seq, wire.for_master((number, request)))
        return partial(self._wait_for, number)

    def _wait_for(self, number: int) -> Answer:
        self._channel.read_until(lambda: number in self._answers)
        return self._answers.pop(number)

    async def aask(self, seq: int, request: Request) -> Answer:
        channel, loop = self._channel, sys.modules["asyncio"].get_running_loop()
        number = next(self._numbers)
        future: Future[Answer] = loop.create_future()
        self._futures[number] = future
        channel.send(wire.STEP, seq, wire.for_master((number, request)))
        if channel.is_listened_to:
            return await future
        if not self._listeners[loop]:
            loop.add_reader(channel.messages, channel.read_what_has_come)
            channel.make_blocking()  # uvloop has just undone that
        self._listeners[loop] += 1
        try:
            return await future
        finally:
            self._listeners[loop] -= 1
            if not self._listeners[loop]:
                del self._listeners[loop]
                loop.remove_reader(channel.messages)

    def suspend(self, seq: int, attempt: int, waits: bool) -> None:
        self._channel.send(wire.SUSPEND, seq, wire.for_master((attempt, waits)))

    def hear(self, answers: list[tuple[int, int, Any]]) -> None:
        """In whichever thread has read them."""
        for number, status, value in answers:
            future = self._futures.pop(number, None)
            if future is None:
                self._answers[number] = (status, value)
            elif future.get_loop() is sys.modules["asyncio"]._get_running_loop():
                _resolve(future, (status, value))
            elif not future.get_loop().is_closed():
                future.get_loop().call_soon_threadsafe(_resolve, future, (status, value))


def _resolve(future: Future[Answer], answer: Answer) -> None:
    if not future.cancelled():
        future.set_result(answer)
