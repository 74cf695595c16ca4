"""What a job in another language may ask of workerd, from a command or from a pool's `worker`.

Each request is a call on the `RunningJob` that a Python task would have, so the rules are the same.
"""

from __future__ import annotations

import json

from workerd.api.context import Fail, RunningJob, TurnOver
from workerd.core import long_numbers
from workerd.core.jsontext import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from workerd.builtins.step_requests import StepRequests


class Requests:
    """Serves one attempt."""

    def __init__(self, job: RunningJob, is_concurrent: bool = False) -> None:
        self._job = job
        self._is_concurrent = is_concurrent
        self._steps: StepRequests | None = None
        # These are to be raised once the job has unwound:
        self.turn_over: TurnOver | None = None
        self.refusal: Fail | None = None  # why a sound request could not be met

    def serve(self, verb: str, rest: str = "") -> str | Callable[[], str] | None:
        """The answer, if the request has one. Raises ValueError if it is a bad request.

        For a concurrent program, it may be a function that waits for the answer.
        """
        if verb not in VERBS:
            *others, last = VERBS
            raise ValueError(f"use {', '.join(others)} or {last}")
        try:
            if verb in _OF_STEPS:
                return "stop" if self.refusal else self._serve_step(verb, rest)
            return _OTHERS[verb](self._job, rest)
        except (TurnOver, Fail) as ending:
            return self._stop(ending)
        except (TypeError, RecursionError) as error:
            raise ValueError(str(error)) from None

    def _stop(self, ending: TurnOver | Fail) -> str:
        if isinstance(ending, Fail):
            self.refusal = ending.with_traceback(None)
        else:
            self.turn_over = ending
        return "stop"

    def on_failure(self) -> None:
        """The attempt ends with an error or a snooze."""
        if self._steps:
            self._job._steps.journal.reopen()

    def _serve_step(self, verb: str, rest: str) -> str | Callable[[], str]:
        if self._steps is None:
            from workerd.builtins.step_requests import StepRequests

            self._steps = StepRequests(self._job._steps, self._is_concurrent)
        answer = getattr(self._steps, verb)(rest)
        return answer if isinstance(answer, str) else lambda: self._once_stored(answer)

    def _once_stored(self, finish: Callable[[], object]) -> str:
        try:
            finish()
        except (TurnOver, Fail) as ending:
            return self._stop(ending)
        return "continue"


def _progress(job: RunningJob, rest: str) -> None:
    words = rest.strip().split(None, 2)
    done = _number(words[0] if words else "")
    total = _number(words[1]) if len(words) > 1 else None
    job.progress(done, total, words[2] if len(words) > 2 else None)


def _number(text: str) -> Any:
    number = json.loads(text)
    if not isinstance(number, int | float | None):
        raise ValueError("write: progress DONE [TOTAL [MESSAGE]]")
    return number


def _checkpoint(job: RunningJob, rest: str) -> str:
    value = long_numbers.loads(rest)
    try:
        job.checkpoint(value)
    except ValueError as error:  # the request is sound, and the task's value is at fault
        raise Fail(f"the checkpoint cannot be kept: {error}") from None
    return "continue"


def _results(job: RunningJob, rest: str) -> str:
    try:
        return encode(job._results(long_numbers.parse_float))
    except ValueError as error:  # they are too large
        raise Fail(str(error)) from None


_OTHERS: dict[str, Callable[[RunningJob, str], str | None]] = {
    "progress": _progress,
    "checkpoint": _checkpoint,
    "saved": lambda job, _: encode(job._decoded("saved", long_numbers.parse_float)),
    "results": _results,
    "meta": lambda job, _: encode(job.meta),
}
_OF_STEPS = ("step", "done", "failed", "sleep", "wait_for", "gather", "reopen", "suspend")
VERBS = (*_OTHERS, *_OF_STEPS)
