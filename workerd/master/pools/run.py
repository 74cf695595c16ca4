"""A started job that has given the master reason to watch it."""

import math
from enum import Enum, auto

import msgspec

from workerd.core.attempt import Ending, Outcome, ProgressReport, Ticket
from workerd.core.job import Error
from workerd.core.output import Output
from workerd.core.parsing.values import too_slow
from workerd.protocol import wire
from workerd.store.jobs.steps import StepRequest

_PROGRESS_PERIOD = 0.1
_OUTPUT_PERIOD = 0.25
_PERIOD_PER_BYTE = 2e-6  # each report carries all the output so far
# The error, and the task's word on a further attempt: whether, when, and with which arguments.
_Body = tuple[Error | None, bool | None, float | None, str | None]
_decode_body = msgspec.json.Decoder(_Body).decode


class _Unwinding(Enum):
    """Whether a step has raised to end the attempt, and why."""

    NO = auto()
    TO_WAIT = auto()
    TO_GO_ON = auto()  # it still has a step to go on with


class Run:
    def __init__(
        self, ticket: Ticket, started: float, timeout: float, pid: int | None, output_limit: int
    ) -> None:
        self.ticket = ticket
        self.started = started
        self.timeout = timeout
        self.ending: Ending | None = None  # what the master is ending it as
        self.ending_since = math.inf
        self._has_saved_step = False
        self._fails_by_gather = False
        self._unwinding = _Unwinding.NO
        self._pid = pid
        self._output = Output(output_limit)
        self._progress: str | None = None  # not yet reported
        self._reported_at: float | None = None
        self._output_reported = 0

    @property
    def is_reported(self) -> bool:
        """Whether the store has been told that it runs."""
        return self._reported_at is not None

    def add_output(self, data: bytes) -> None:
        self._output.add(data)

    def set_progress(self, report: str) -> None:
        self._progress = report

    def end_as(self, ending: Ending, now: float) -> None:
        """The first cause stands."""
        if self.ending is None:
            self.ending = ending
            self.ending_since = now

    def next_report_at(self) -> float:
        """When it has news that is worth a commit."""
        last = self._reported_at or 0.0
        due = math.inf
        if self._output.total > self._output_reported:
            due = last + _OUTPUT_PERIOD + min(self._output.total, 1 << 20) * _PERIOD_PER_BYTE
        if self._progress:
            due = min(due, last + _PROGRESS_PERIOD)
        return due

    def report(self, now: float) -> ProgressReport:
        report = self._report()
        self._reported_at = now
        if self._output.total > self._output_reported:
            report.output = self._output.kept()
            self._output_reported = self._output.total
        return report

    def report_checkpoint(self, saved: str) -> ProgressReport:
        """Without the output, since checkpoints may come as fast as commits."""
        report = self._report()
        report.saved = saved
        self._reported_at = self._reported_at or 0.0
        return report

    def note_step(self, request: StepRequest) -> ProgressReport | None:
        """A job is stored as running with its first step, so that a crash counts the attempt."""
        action = request.action
        if action == "reopened" and request.kind == "gather" and request.data == "true":
            self._fails_by_gather = True
        if action == "read" or self._has_saved_step:
            return None
        self._has_saved_step = action != "wait"
        return self._report()

    def suspend(self, attempt: int, waits: bool) -> None:
        if attempt == self.ticket.attempts + 1 and self._unwinding is not _Unwinding.TO_GO_ON:
            self._unwinding = _Unwinding.TO_WAIT if waits else _Unwinding.TO_GO_ON

    def _report(self) -> ProgressReport:
        progress, self._progress = self._progress, None
        return ProgressReport(self.ticket, self.started, self._pid, progress=progress)

    def outcome(self, ending: Ending, started: float, ended: float) -> Outcome:
        outcome = Outcome(self.ticket, ending, started, ended, self._pid, progress=self._progress)
        if self._output.total:
            outcome.output = self._output.kept()
        if ending is Ending.TIMEOUT:
            outcome.error = Error("timeout", too_slow(self.timeout))
        return outcome

    def outcome_of_frame(self, kind: int, body: bytes, started: float, ended: float) -> Outcome:
        if self._unwinding is not _Unwinding.NO:
            # The task may have caught what the step raised, but it has not done its work.
            kind = wire.YIELDED
            body = b""
        if kind == wire.SUCCEEDED:
            outcome = self.outcome(Ending.SUCCEEDED, started, ended)
            outcome.result = body.decode() or None
        elif kind == wire.RESULT_OMITTED:
            outcome = self.outcome(Ending.SUCCEEDED, started, ended)
            outcome.result_omitted = body.decode()
        elif self.ending in (Ending.CANCELLED, Ending.TIMEOUT):
            outcome = self.outcome(self.ending, started, ended)
        elif kind == wire.YIELDED:
            outcome = self.outcome(Ending.YIELDED, started, ended)
            outcome.waits = self._unwinding is _Unwinding.TO_WAIT
            if body:
                _, outcome.retry, outcome.delay, outcome.next_args = _decode_body(body)
        else:
            outcome = self.outcome(Ending.FAILED, started, ended)
            outcome.error, outcome.retry, outcome.delay, outcome.next_args = _decode_body(body)
            if outcome.error and outcome.error.kind == "timeout":
                outcome.ending = Ending.TIMEOUT
            elif outcome.error and self._fails_by_gather:  # the cause is reported for the child
                outcome.error.kind = "dependency"
        return outcome
