"""The async forms of steps. A job may have many under way, in several asyncio tasks."""

from __future__ import annotations

import asyncio
import inspect
from time import monotonic

from workerd.api.steps import values
from workerd.api.steps.journal import INSIDE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterable, Mapping
    from typing import Any, NoReturn

    from workerd.api.context import Duration
    from workerd.api.steps.history import Ending
    from workerd.api.steps.journal import Exchange
    from workerd.api.steps.workflow import Workflow
    from workerd.core.steps import Key, Kind

    Later = Coroutine[Any, Any, Any]

_TURNS_TO_SETTLE = 8  # of the event loop, for a branch to get from one step to its next


class Branches:
    """Each name is counted at the call, not at the `await`, since only that order is the code's."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._journal = workflow.journal
        self._loading: asyncio.Future[None] | None = None
        self._busy = 0  # steps and exchanges that are under way
        self._idle = asyncio.Event()

    def step(self, name: str, function: Callable[..., Any], args: Any, named: Any) -> Later:
        return self._step(self._key("step", name), function, args, named)

    def sleep(self, name: str, time: Duration) -> Later:
        return self._wait_for(values.seconds_of(time), self._key("sleep", name), None)

    def wait_for(self, name: str, timeout: Duration | None, annotation: Any) -> Later:
        seconds = None if timeout is None else values.seconds_of(timeout)
        return self._wait_for(seconds, self._key("signal", name), annotation)

    def gather(self, name: str, jobs: Iterable[Mapping[str, Any]], return_failures: bool) -> Later:
        return self._gather(list(jobs), self._key("gather", name), return_failures)

    def _key(self, kind: Kind, name: str) -> Key:
        return self._workflow.key(kind, name, load=False)

    async def _stored(self, key: Key) -> Ending | None:
        if not self._journal.is_loaded:
            if self._loading is None:
                self._loading = asyncio.ensure_future(self._journal.arun(self._journal.load()))
            await asyncio.shield(self._loading)
        return self._journal.stored(key)

    async def _step(self, key: Key, function: Callable[..., Any], args: Any, named: Any) -> Any:
        workflow, journal = self._workflow, self._journal
        annotation = values.annotation_of(function)
        if ending := await self._stored(key):
            return workflow.value_of(key, ending, annotation)
        if not journal.may_begin():
            await self._end_turn()
        self._busy += 1
        began, inside = monotonic(), INSIDE.set((journal, key))
        try:
            try:
                value = function(*args, **named)
                if inspect.isawaitable(value):
                    value = await value
                text = workflow.text_of(key, value, annotation)
            except Exception as error:
                await journal.arun(workflow.save_failure(key, error, monotonic() - began))
                raise
            await journal.arun(journal.save(key, "succeeded", text, monotonic() - began))
        finally:
            self._note_one_done()
            INSIDE.reset(inside)
        return workflow.value_of(key, ("succeeded", text), annotation)

    async def _wait_for(self, seconds: float | None, key: Key, annotation: Any) -> Any:
        ending = await self._wait(key, self._journal.wait(key, seconds))
        return self._workflow.value_of(key, ending, annotation)

    async def _gather(self, jobs: list[Mapping[str, Any]], key: Key, return_failures: bool) -> Any:
        ending = await self._wait(key, self._workflow.gathering(key, jobs))
        return self._workflow.results_of(key, ending, jobs, return_failures)

    async def _wait(self, key: Key, exchange: Exchange[Ending | None]) -> Ending:
        if ending := await self._stored(key):
            return ending
        self._busy += 1
        try:
            ending = await self._journal.arun(exchange)
        finally:
            self._note_one_done()
        return ending or await self._end_turn()

    def _note_one_done(self) -> None:
        self._busy -= 1
        if not self._busy:
            self._idle.set()

    async def _end_turn(self) -> NoReturn:
        """Once the other branches have got as far as they can."""
        idle_turns = 0
        while idle_turns < _TURNS_TO_SETTLE:
            if self._busy:
                idle_turns = 0
                self._idle.clear()
                await self._idle.wait()
            else:
                idle_turns += 1
                await asyncio.sleep(0)
        raise self._journal.end_turn()
