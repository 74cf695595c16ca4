"""The steps of an inline job, which the store's own rules answer."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from workerd.api.steps.history import HistoryCache
from workerd.core.catalog import Limits
from workerd.master.pools.run import Run
from workerd.store.jobs import steps
from workerd.testing.store import MemoryStore

if TYPE_CHECKING:
    from workerd.core.steps import Answer, Request


class InlineSteps:
    def __init__(self, store: MemoryStore, run: Run, limits: Limits) -> None:
        self._store = store
        self._run = run
        self.limits: dict[str, int] = msgspec.to_builtins(limits)
        self.histories = HistoryCache()

    def post(self, seq: int, request: "Request") -> "Callable[[], Answer]":
        return lambda: self._ask(request)

    def _ask(self, request: "Request") -> "Answer":
        asked = steps.StepRequest(*request)
        if asked.action != "wait":
            asked.seconds = 0  # the jobs' time stands still
        report = self._run.note_step(asked)
        call = steps.StepCall(self._run.ticket, asked, report)
        with self._store.transaction() as tx:
            return steps.serve(tx, [call])[0]

    async def aask(self, seq: int, request: "Request") -> "Answer":
        return self._ask(request)

    def suspend(self, seq: int, attempt: int, waits: bool) -> None:
        self._run.suspend(attempt, waits)
