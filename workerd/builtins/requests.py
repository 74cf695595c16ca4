"""What a job in another language may ask of workerd, from a command or from a pool's `worker`.

Each request is a call on the `RunningJob` that a Python task would have, so the rules are the same.
"""

from __future__ import annotations

import json

from workerd.api.context import RunningJob, TurnOver
from workerd.core.jsontext import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Requests:
    """Serves one attempt."""

    def __init__(self, job: RunningJob) -> None:
        self._job = job
        self.turn_over: TurnOver | None = None  # to be raised once the job has unwound

    def serve(self, verb: str, rest: str = "") -> str | None:
        """The answer, if the request has one. Raises ValueError if it is a bad request."""
        if verb not in VERBS:
            *others, last = VERBS
            raise ValueError(f"use {', '.join(others)} or {last}")
        try:
            return VERBS[verb](self._job, rest)
        except TurnOver as ending:
            self.turn_over = ending
            return "stop"
        except (TypeError, RecursionError) as error:
            raise ValueError(str(error)) from None


def _progress(job: RunningJob, rest: str) -> None:
    done, total, message = [*rest.strip().split(None, 2), None, None][:3]
    job.progress(_number(done), _number(total or "null"), message)


def _number(text: str | None) -> Any:
    number = json.loads(text or "")
    if not isinstance(number, int | float | None):
        raise ValueError("write: progress DONE [TOTAL [MESSAGE]]")
    return number


def _checkpoint(job: RunningJob, rest: str) -> str:
    job.checkpoint(json.loads(rest))
    return "continue"


VERBS: dict[str, Callable[[RunningJob, str], str | None]] = {
    "progress": _progress,
    "checkpoint": _checkpoint,
    "saved": lambda job, _: encode(job.saved),
    "results": lambda job, _: encode(job.results),
    "meta": lambda job, _: encode(job.meta),
}
