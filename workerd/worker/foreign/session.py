"""The jobs that a program runs: send each, serve its requests, and make a frame of its end."""

from __future__ import annotations

import math
from json.encoder import encode_basestring
from time import monotonic

from workerd.api.context import Ended, Retry, RunningJob, Snooze
from workerd.builtins.requests import VERBS, Requests
from workerd.core import long_numbers
from workerd.core.arguments import pack, spread
from workerd.core.jsontext import encode, encode_exactly
from workerd.core.parsing import values
from workerd.protocol import lines, wire
from workerd.worker.attempt import Attempts
from workerd.worker.failures import end_of_turn, failure
from workerd.worker.foreign.handshake import Offer
from workerd.worker.foreign.program import BrokenProtocol, Program
from workerd.worker.tasks import fixed_args

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from workerd.api.context import Link
    from workerd.worker.channel import Order, Report

_ENDINGS = ("result", "error", "snooze")
_NEXT_ATTEMPT = {"delay": int | float | str, "args": dict | list}
_ERROR = {"message": str, "class": str, "trace": str, "retry": bool, "rejected": bool}


def broke_protocol(cause: object) -> Ended:
    return Ended("exit", f"the worker broke the protocol: {cause}")


class Attempt:
    __slots__ = ("broken", "deadline", "requests", "started", "timed_out", "timeout")

    def __init__(self, job: RunningJob, timeout: float, is_concurrent: bool) -> None:
        self.requests = Requests(job, is_concurrent)
        self.timeout = timeout
        self.started = monotonic()
        self.deadline = self.started + timeout
        self.timed_out: Ended | None = None  # stands in for the error that it ends with
        self.broken: Ended | None = None  # stands in for its result too


class Session:
    def __init__(self, program: Program, link: Link, setup: dict[str, Any]) -> None:
        self._program = program
        self._link = link
        self._attempts = Attempts(setup["limits"])
        self.offer = Offer(program, setup)
        self.running: dict[int, Attempt] = {}  # by seq
        self.unanswered: list[tuple[int, str | Callable[[], str]]] = []  # in their order
        self._heads = {
            name: f'"task":{encode(name)},"call":{encode(task["call"])}'
            for name, task in self.offer.tasks.items()
        }
        self._fixed_args = {name: fixed_args(task) for name, task in self.offer.tasks.items()}

    def begin(self, order: Order) -> None:
        seq, id, name, args, attempt, context, _ = order
        task = self.offer.tasks[name]
        job = RunningJob(self._link, seq, id, name, attempt, context)
        self.running[seq] = Attempt(job, task["timeout"], self.offer.is_concurrent)
        if fixed := self._fixed_args[name]:
            positional, named = spread(long_numbers.loads(args))
            args = encode_exactly(pack(positional, named | fixed))
        else:
            args = args.replace("\n", " ").replace("\r", " ")  # JSON has these only between values
        head = f'"id":{encode_basestring(id)},{self._heads[name]},"attempt":{attempt}'
        if context and job.due_at:
            head += f',"due_at":{job.due_at}'
        self._program.send("job", seq, f'{{{head},"args":{args}}}')

    def cancel(self, seq: int) -> None:
        """Ask the program to end one of the jobs that share it."""
        if attempt := self.running.get(seq):
            attempt.deadline = math.inf
            self._program.send("cancel", seq)

    def cancel_overdue(self) -> float:
        """Returns the next deadline."""
        now = monotonic()
        for seq, attempt in self.running.items():
            if attempt.deadline <= now:
                attempt.timed_out = Ended("timeout", values.too_slow(attempt.timeout))
                self.cancel(seq)
        return min((attempt.deadline for attempt in self.running.values()), default=math.inf)

    def hear(self, line: bytes) -> Report | None:
        """The frame that the line makes, if any. Raises BrokenProtocol if the program must go."""
        seq = 0
        try:
            verb, seq, rest = lines.parse(line)
            if verb == "alive":
                return wire.ALIVE, 0, b"", 0
            if verb == "retire":
                return wire.RETIRING, 0, b"", 0
            if seq not in self.running:
                raise ValueError(f"no job with the number {seq} is running")
            if verb in _ENDINGS:
                return self._end(seq, verb, rest)
            if verb == "output":
                return wire.OUTPUT, seq, str(lines.value(rest)).encode(errors="backslashreplace"), 0
            self._serve(seq, verb, rest)
        except ValueError as error:
            cause = lines.blame(line, error)
            if seq not in self.running or len(self.running) == 1:
                raise BrokenProtocol(cause) from None
            self.running[seq].broken = broke_protocol(cause)  # its neighbours can go on
            if verb in _ENDINGS:
                return self._end(seq, "result", "null")
            self.cancel(seq)
        return None

    def _serve(self, seq: int, verb: str, rest: str) -> None:
        if verb not in VERBS:
            raise ValueError(f"use {', '.join([*_ENDINGS, *VERBS])}, output, alive or retire")
        answer = self.running[seq].requests.serve(verb, rest)
        if isinstance(answer, str) and not self.unanswered:
            self._program.send("answer", seq, answer)
        elif answer is not None:
            self.unanswered.append((seq, answer))

    def answer_all(self) -> None:
        """Once the lines that have come are heard, so that their steps share a commit."""
        answers, self.unanswered = self.unanswered, []
        for seq, answer in answers:
            self._program.send("answer", seq, answer if isinstance(answer, str) else answer())

    def _end(self, seq: int, verb: str, rest: str) -> Report:
        if self.unanswered:
            self.answer_all()
        attempt = self.running[seq]
        try:
            kind, body = self._outcome(attempt, verb, rest)
        except Ended as error:
            kind, body = failure(error)
        del self.running[seq]
        return kind, seq, body, attempt.started

    def _outcome(self, attempt: Attempt, verb: str, rest: str) -> tuple[int, bytes]:
        if error := attempt.broken or attempt.requests.refusal:
            return failure(error)
        if verb == "result":
            if attempt.requests.turn_over:
                return end_of_turn(attempt.requests.turn_over, None)
            if rest == "null":
                return wire.SUCCEEDED, b""
            return self._attempts.success(lines.value(rest))
        if attempt.timed_out:
            return failure(attempt.timed_out)
        given = lines.fields(rest, _ERROR | _NEXT_ATTEMPT)
        args = self._attempts.checked_args(given["args"]) if "args" in given else None
        attempt.requests.on_failure()
        delay = _delay(given)
        if verb == "snooze":
            return end_of_turn(Snooze(delay), args)
        return failure(_error(given, delay), args=args)


def _delay(given: dict[str, Any]) -> float | None:
    """The task chose it, so a bad one is no fault of the worker's."""
    try:
        return Retry(delay=given.get("delay")).delay
    except ValueError as misfit:
        message = f"the delay for its next attempt cannot be used: {misfit}"
        raise Ended("exception", message, retry=False) from None


def _error(given: dict[str, Any], delay: float | None) -> Ended:
    message = given.get("message") or "the task failed, and gave no message"
    if given.get("rejected"):
        return Ended("rejected", message, retry=False)
    where = {"exception_class": given.get("class"), "traceback": given.get("trace")}
    error = Ended("exception", message, given.get("retry"), **where)
    error.delay = delay
    return error
