"""Steps where nothing is stored: under `workerd try`, or in a task that is called directly."""

from __future__ import annotations

import sys

from workerd.api.steps.history import HistoryCache
from workerd.core.parsing.values import show_duration
from workerd.core.steps import DONE, REFUSED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from workerd.core.steps import Answer, Request

_NO_LIMITS = dict.fromkeys(("job", "result", "nesting", "gathered", "steps"), sys.maxsize)


class UnstoredSteps:
    def __init__(self, skips_sleeps: bool, limits: dict[str, int] = _NO_LIMITS) -> None:
        self._skips_sleeps = skips_sleeps
        self.limits = limits
        self.histories = HistoryCache()

    def post(self, seq: int, request: Request) -> Callable[[], Answer]:
        return lambda: self._ask(request)

    def _ask(self, request: Request) -> Answer:
        action, _, _, kind, name, _, seconds, _ = request
        if action == "wait":
            if not (kind == "sleep" and self._skips_sleeps):
                return REFUSED, "only a stored job can wait; submit it, or use workerd_inline"
            print(f"sleep {name}: {show_duration(seconds)}, skipped", file=sys.stderr)
        return DONE, ("succeeded", "null")

    async def aask(self, seq: int, request: Request) -> Answer:
        return self._ask(request)

    def suspend(self, seq: int, attempt: int, waits: bool) -> None:
        """No answer here ends a turn."""
