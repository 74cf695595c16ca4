"""Steps for a job in another language. The journal decides; this only puts it into lines."""

from __future__ import annotations

import itertools
import json
from time import monotonic

from workerd.api.steps.values import seconds_of
from workerd.core import long_numbers
from workerd.core.jsontext import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from workerd.api.steps.history import Ending
    from workerd.api.steps.journal import Exchange
    from workerd.api.steps.workflow import Workflow
    from workerd.core.steps import Key

_MOST_ERROR = 16_000  # characters


class StepRequests:
    """Serves one attempt. Each method takes the rest of a request's line, and gives its answer.

    A step that is to run, or has failed, gets a number, by which later requests name it.
    """

    def __init__(self, workflow: Workflow, is_concurrent: bool) -> None:
        self._workflow = workflow
        self._journal = workflow.journal
        self._is_concurrent = is_concurrent
        self._must_wait = False
        self._numbers = itertools.count(1)
        self._running: dict[str, tuple[Key, float]] = {}  # with its start
        self._failed: dict[str, Key] = {}

    def step(self, rest: str) -> str:
        name, more = _split_name(rest)
        if more:
            raise ValueError("write: step NAME, with the name as a JSON string if it has spaces")
        key = self._workflow.key("step", name)
        if ending := self._journal.stored(key):
            return self._answer(key, ending)
        if not self._journal.may_begin():
            return self._not_now()
        number = str(next(self._numbers))
        self._running[number] = (key, monotonic())
        return f"run {number}"

    def done(self, rest: str) -> str | Callable[[], object]:
        """A concurrent program may have more to store, so it is not kept waiting for this."""
        number, _, value = rest.strip().partition(" ")
        key, seconds = self._finish(number)
        text = self._journal.checked(key, long_numbers.loads(value or "null"))
        finish = self._journal.save_soon(key, text, seconds)
        if self._is_concurrent:
            return finish
        finish()
        return "continue"

    def failed(self, rest: str) -> str:
        number, _, value = rest.strip().partition(" ")
        error = json.loads(value or "null")
        if not (isinstance(error, dict) and isinstance(error.get("message"), str)):
            raise ValueError('write: failed STEP {"message": "TEXT"}')
        if len(value) > _MOST_ERROR:
            error = {"class": error.get("class"), "message": error["message"][: _MOST_ERROR // 8]}
        key, seconds = self._finish(number)
        text = self._journal.checked(key, error)
        self._journal.run(self._journal.save(key, "failed", text, seconds))
        self._failed[number] = key
        return "continue"

    def sleep(self, rest: str) -> str:
        name, time = _split_name(rest)
        seconds, key = seconds_of(time), self._workflow.key("sleep", name)
        return self._wait(key, self._journal.wait(key, seconds))

    def wait_for(self, rest: str) -> str:
        name, timeout = _split_name(rest)
        seconds = seconds_of(timeout) if timeout else None
        key = self._workflow.key("signal", name)
        return self._wait(key, self._journal.wait(key, seconds))

    def gather(self, rest: str) -> str:
        name, text = _split_name(rest)
        if not isinstance(jobs := long_numbers.loads(text), list):
            raise ValueError("write: gather NAME [JOB, ...]")
        key = self._workflow.key("gather", name)
        return self._wait(key, self._journal.gather(key, encode(jobs)))

    def reopen(self, rest: str) -> str:
        if (key := self._failed.pop(rest.strip(), None)) is None:
            raise ValueError("no step with that number has failed")
        self._journal.reopen([key])
        return "continue"

    def suspend(self, rest: str) -> str:
        if not self._must_wait:
            raise ValueError("no request has had the answer wait")
        raise self._journal.end_turn()

    def _finish(self, number: str) -> tuple[Key, float]:
        """With the seconds that it took."""
        if number not in self._running:
            raise ValueError("no step with that number is running")
        key, began = self._running.pop(number)
        return key, monotonic() - began

    def _wait(self, key: Key, exchange: Exchange[Ending | None]) -> str:
        ending = self._journal.stored(key) or self._journal.run(exchange)
        return self._answer(key, ending) if ending else self._not_now()

    def _not_now(self) -> str:
        """A concurrent program may have other steps under way, so it says when its turn ends."""
        if self._is_concurrent:
            self._must_wait = True
            return "wait"
        raise self._journal.end_turn()

    def _answer(self, key: Key, ending: Ending) -> str:
        state, value = ending
        if state == "succeeded":
            return f"done {value}"
        number = str(next(self._numbers))
        self._failed[number] = key
        return f"failed {number} {value}" if state == "failed" else f"timeout {number}"


def _split_name(rest: str) -> tuple[str, str]:
    """A name is one word, or a JSON string."""
    rest = rest.strip()
    if rest.startswith('"'):
        name, end = json.JSONDecoder().raw_decode(rest)
        return name, rest[end:].strip()
    name, _, more = rest.partition(" ")
    return name, more.strip()
