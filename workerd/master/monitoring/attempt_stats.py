"""Account for attempts as they end: log lines, metrics, and what each task is expected to cost."""

from collections import defaultdict
from collections.abc import Callable

from workerd.core.attempt import Ending, Outcome
from workerd.core.events import INFO, WARNING
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.scheduling.costs import Costs
from workerd.scheduling.demand import Kind

Observer = Callable[[list[Outcome], bool], None]  # is also told whether all of them succeeded


class AttemptStats:
    def __init__(self, log: Log, metrics: Metrics, observe: Observer) -> None:
        self._log = log
        self._metrics = metrics
        self._observe = observe
        self.costs = Costs()  # the writer only looks up
        self.clock_offset = 0.0

    def enter(self, outcomes: list[Outcome]) -> None:
        metrics = self._metrics
        offset = self.clock_offset
        succeeded = Ending.SUCCEEDED
        durations: defaultdict[Kind, list[float]] = defaultdict(list)
        waits: defaultdict[str, list[float]] = defaultdict(list)  # by queue
        for outcome in outcomes:
            ticket = outcome.ticket
            durations[ticket.task, ticket.queue].append(outcome.ended - outcome.started)
            wait = outcome.started + offset - ticket.due_at
            waits[ticket.queue].append(wait if wait > 0 else 0)
        for queue, seconds in waits.items():
            metrics.waits[queue].observe(seconds)
        others = [each for each in outcomes if each.ending is not succeeded]
        unsuccessful: defaultdict[Kind, int] = defaultdict(int)
        for outcome in others:
            unsuccessful[outcome.ticket.task, outcome.ticket.queue] += 1
        for kind, seconds in durations.items():
            task, misses = kind[0], unsuccessful.get(kind, 0)
            metrics.durations[task].observe(seconds)
            metrics.attempts[task, succeeded] += len(seconds) - misses
            self.costs.learn(kind, seconds, all_succeeded=not misses)
        self._observe(outcomes, not others)
        for outcome in others:
            self._enter_other(outcome)
        if len(others) < len(outcomes):
            self._log.successes(
                [o for o in outcomes if o.ending is succeeded] if others else outcomes
            )

    def _enter_other(self, outcome: Outcome) -> None:
        ticket, error = outcome.ticket, outcome.error
        self._metrics.attempts[ticket.task, outcome.ending] += 1
        fields: dict[str, object] = {
            "job": ticket.id,
            "task": ticket.task,
            "pid": outcome.pid,
            "duration": round(outcome.ended - outcome.started, 6),
            "outcome": str(outcome.ending),
            "error": error and error.message,
        }
        self._log.event(WARNING if error else INFO, "attempt ended", fields)
