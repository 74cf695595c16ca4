"""The rules of replay, for jobs in every language: which steps are done, and when a turn ends.

Whatever needs the store is an *exchange*: a generator that yields requests and is sent their
answers. `run` and `arun` carry one out, so that each rule serves plain and async code.
"""

from __future__ import annotations

import contextlib
import itertools
from contextvars import ContextVar
from enum import Enum, auto

from workerd.api.context import Fail, TurnOver
from workerd.api.steps.history import History
from workerd.core import long_numbers, steps
from workerd.core.errors import quoted
from workerd.core.ids import check_step_name
from workerd.core.jsontext import check_limits, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterable
    from typing import Any, Protocol, TypeVar

    from workerd.api.steps.history import Ending, HistoryCache
    from workerd.core.steps import Answer, Key, Kind, Request, State

    T = TypeVar("T")
    Exchange = Generator[Request, Answer, T]

    class StepLink(Protocol):
        """The way from a running job to its stored steps."""

        limits: dict[str, int]
        histories: HistoryCache

        def post(self, seq: int, request: Request) -> Callable[[], Answer]:
            """Returns what waits for the answer."""

        async def aask(self, seq: int, request: Request) -> Answer: ...

        def suspend(self, seq: int, attempt: int, waits: bool) -> None:
            """The attempt counts as yielded from now on, whatever it returns or raises."""


# The step whose function is running, if any.
INSIDE: ContextVar[tuple[Journal, Key] | None] = ContextVar("workerd.step", default=None)


class Turn(Enum):
    OPEN = auto()
    LAST_STEP = auto()  # its slice is spent, or the daemon stops
    CUT_SHORT = auto()  # ... and a step has been held back for that
    OVER = auto()


class Journal:
    """Serves one attempt."""

    def __init__(self, link: StepLink, seq: int, attempt: int) -> None:
        self._link = link
        self._seq = seq
        self._attempt = attempt
        self._uses: dict[tuple[Kind, str], itertools.count[int]] = {}
        self._history = History()
        self._positions = itertools.count(1)
        self._rows = 0  # that this attempt has added
        self._size = 0  # ... and of their values
        self._turn = Turn.OPEN
        self._latest_failure: Key | None = None  # unless the job has gone on to another step
        self.is_loaded = attempt == 1

    def run(self, exchange: Exchange[T]) -> T:
        try:
            request = next(exchange)
            while True:
                request = exchange.send(self._link.post(self._seq, request)())
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def arun(self, exchange: Exchange[T]) -> T:
        try:
            request = next(exchange)
            while True:
                request = exchange.send(await self._link.aask(self._seq, request))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def load(self) -> Exchange[None]:
        """Read what earlier attempts have stored. Each read overlaps the last by one row."""
        history = self._link.histories.take(self._seq)
        while True:
            last = history.last
            status, rows = yield "read", self._attempt, last[0] if last else 0
            if status == steps.STALE:
                raise self.end_turn()
            if status == steps.REFUSED:
                raise Fail(f"the job's steps cannot be read: {rows}")
            if last and rows[:1] != [last]:  # the store has lost commits, as in a failover
                history = History()
                continue
            history.add(rows[1:] if last else rows)
            if len(rows) < steps.ROWS_A_READ:
                break
        self._history = history
        self._positions = itertools.count(history.last[0] + 1 if history.last else 1)
        self.is_loaded = True

    def key(self, kind: Kind, name: str) -> Key:
        """Count one more use of this name."""
        uses = self._uses.get((kind, name)) if type(name) is str else None
        if uses is None:
            check_step_name(name)
            name = str.__str__(name)  # as of a StrEnum
            uses = self._uses.setdefault((kind, name), itertools.count(1))
        self._latest_failure = None
        return kind, name, next(uses)

    def stored(self, key: Key) -> Ending | None:
        """How an earlier attempt ended this step, if one did."""
        if self._turn is Turn.OVER:  # the job has caught its end, and must not go on
            raise TurnOver
        ending = self._history.endings.get(key)
        if ending and ending[0] != "succeeded" and self._is_last_stored(key):
            self._latest_failure = key
        return ending

    def _is_last_stored(self, key: Key) -> bool:
        if self._rows or not self._history.last:
            return False
        _, kind, name, count, *_ = self._history.last
        return (kind, name, count) == key

    def may_begin(self) -> bool:
        """Whether a step that is not stored may run in this turn."""
        self._check_room()
        if self._turn is Turn.LAST_STEP:
            self._turn = Turn.CUT_SHORT
        return self._turn is Turn.OPEN

    def checked(self, key: Key, value: Any) -> str:
        """A step's value as JSON. Raises Fail if it cannot be kept."""
        limits = self._link.limits
        try:
            text = encode(value)
            if key[0] != "gather":
                check_limits(text, limits["result"], limits["nesting"])
            if self._history.size + self._size + len(text) > limits["gathered"]:
                raise ValueError("the values of the job's steps would pass limits.gathered")
        except ValueError as error:
            raise cannot_keep(key, error) from None
        return text

    def save(self, key: Key, state: State, value: str, seconds: float = 0) -> Exchange[None]:
        yield from self._exchange(state, key, seconds, value)
        self._note_row(key, state, value)

    def save_soon(self, key: Key, value: str, seconds: float) -> Callable[[], object]:
        """Begin to store a success, so that others can share its commit. Returns what ends that."""
        exchange = self.save(key, "succeeded", value, seconds)
        answer = self._link.post(self._seq, next(exchange))

        def finish() -> None:
            with contextlib.suppress(StopIteration):
                exchange.send(answer())

        return finish

    def _note_row(self, key: Key, state: State, value: str) -> None:
        self._rows += 1
        self._size += len(value)
        self._latest_failure = key if state in ("failed", "timed_out") else None

    def reopen(self, causes: Iterable[Key] = ()) -> None:
        """The attempt ends with an error or a snooze, so the next does these failed steps again.

        The same goes for a step that has just failed, since nothing that is stored rests on that.
        """
        if self._turn is Turn.OVER:  # so the attempt counts as yielded
            return
        is_cause = {self._latest_failure: False} if self._latest_failure else {}
        is_cause |= dict.fromkeys(causes, True)
        with contextlib.suppress(TurnOver, Fail):  # the store no longer listens to this attempt
            for key in is_cause:
                self.run(self.save(key, "reopened", encode(is_cause[key])))

    def wait(self, key: Key, seconds: float | None) -> Exchange[Ending | None]:
        """For a time or a signal. None if it is not over."""
        self._check_room()
        ending: Ending | None = yield from self._exchange("wait", key, seconds, "null")
        if ending:
            self._note_row(key, *ending)
        return ending

    def gather(self, key: Key, jobs: str) -> Exchange[Ending | None]:
        """For the children in `jobs`, a JSON array. None until all have ended.

        It succeeds with their results. Or it fails with `results`, and the records of the
        `failures` by index; or, if it could not be carried out, with its own `record` alone.
        """
        self._check_room()
        if len(jobs) > self._link.limits["job"]:
            raise Fail(f"{describe(key)} cannot be done: its jobs come to over limits.job")
        answer = yield from self._exchange("wait", key, None, jobs)
        if answer is None:
            return None
        state, value = _outcome_of_gather(long_numbers.loads(answer[1]))
        text = self.checked(key, value)
        yield from self.save(key, state, text)
        return state, text

    def _check_room(self) -> None:
        most = self._link.limits["steps"]
        if self._history.rows + self._rows >= most:
            raise Fail(f"the job has {most:,} steps; go on in a new job, or raise limits.steps")

    def _exchange(self, action: str, key: Key, seconds: float | None, data: str) -> Exchange[Any]:
        status, value = yield action, self._attempt, next(self._positions), *key, seconds, data
        if status == steps.STALE:
            raise self.end_turn()
        if status == steps.REFUSED:
            raise Fail(f"{describe(key)} cannot be done: {value}")
        if status == steps.DONE_LAST and self._turn is Turn.OPEN:
            self._turn = Turn.LAST_STEP
        return value

    def end_turn(self) -> TurnOver:
        """Returns what to raise. The job then waits, unless it has a step to go on with."""
        if self._turn is not Turn.OVER:
            self._link.suspend(self._seq, self._attempt, waits=self._turn is not Turn.CUT_SHORT)
            self._link.histories.keep(self._seq, self._history)
            self._turn = Turn.OVER
        return TurnOver()


def describe(key: Key) -> str:
    return f"the {key[0]} {quoted(key[1], 200)}"


def shared_name(key: Key, branches: str) -> Fail:
    """A Fail, since a retry would be such a replay."""
    return Fail(
        f"{describe(key)} is used by {branches} that run side by side, so a replay "
        "could give one the other's value; give each its own name"
    )


def cannot_keep(key: Key, cause: Exception) -> Fail:
    return Fail(f"{describe(key)} ran, but its value cannot be kept: {cause}")


def _outcome_of_gather(record: dict[str, Any]) -> tuple[State, Any]:
    children = record.pop("result")
    was_cut_off = record["state"] == "cancelled"  # so it may not have made them all
    if children is None or was_cut_off:
        return "failed", {"message": f"it ended as {record['state']}", "record": record}
    results = [child["result"] for child in children]
    failures = {
        str(index): child
        for index, child in enumerate(children)
        if child["state"] != "succeeded" or child["result_omitted"]
    }
    if not failures:
        return "succeeded", results
    message = f"{len(failures):,} of {len(children):,} children gave no result"
    return "failed", {"message": message, "results": results, "failures": failures}
