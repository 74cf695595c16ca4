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
        groups: defaultdict[Kind, list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            groups[outcome.ticket.task, outcome.ticket.queue].append(outcome)
        others = []
        for (task, queue), group in groups.items():
            durations = [each.ended - each.started for each in group]
            waits = [each.started + offset - each.ticket.due_at for each in group]
            unsuccessful = [each for each in group if each.ending is not succeeded]
            metrics.durations[task].observe(durations)
            metrics.waits[queue].observe([wait if wait > 0 else 0 for wait in waits])
            metrics.attempts[task, succeeded] += len(group) - len(unsuccessful)
            self.costs.learn((task, queue), durations, all_succeeded=not unsuccessful)
            others += unsuccessful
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
