"""The web process's one connection to the control socket. It carries many questions at once."""

import asyncio
import itertools
from typing import Any

from workerd.core.errors import NotRunning, StoreError
from workerd.protocol import control, wire


class Link(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._open: dict[int, asyncio.Future[control.Answer]] = {}
        self._waits: set[int] = set()
        self._unsent: list[bytes] = []
        self._buffer = bytearray()
        self._takes_waits = True
        self.lost = asyncio.Event()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        for body in wire.split_messages(self._buffer):
            self._settle(control.decode_answer(body))

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()
        for number in list(self._open):
            failure = (NotRunning.__name__, "workerd stopped before it answered")
            self._settle(control.Answer(number, None, failure))

    def _settle(self, answer: control.Answer) -> None:
        self._waits.discard(answer.number)
        if (future := self._open.pop(answer.number, None)) and not future.done():
            future.set_result(answer)

    async def ask(self, op: str, **args: object) -> Any:
        if self.lost.is_set():
            raise NotRunning("workerd is stopping")
        number = next(self._numbers)
        future = self._open[number] = self._loop.create_future()
        if op == "wait":
            self._waits.add(number)
        if not self._unsent:  # one write for all the requests of this turn of the loop
            self._loop.call_soon(self._flush)
        self._unsent.append(control.pack(control.Question(number, op, args)))
        return (await future).unwrap()

    def _flush(self) -> None:
        unsent = self._unsent
        self._unsent = []
        if not self._transport.is_closing():
            self._transport.write(b"".join(unsent))

    async def wait_for_end(self, id: str, seconds: float) -> None:
        """Returns when the job has ended, the time is up, or nobody can tell any more."""
        try:
            if self._takes_waits:
                await self.ask("wait", id=id, seconds=seconds)
        except (NotRunning, StoreError):
            return

    def end_waits(self) -> None:
        self._takes_waits = False
        for number in list(self._waits):
            self._settle(control.Answer(number, False))

    def close(self) -> None:
        self._transport.abort()
