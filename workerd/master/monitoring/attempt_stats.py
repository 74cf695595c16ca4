"""Account for attempts as they end: log lines, metrics, and what each task is expected to cost."""

from collections import defaultdict
from collections.abc import Callable

from workerd.core.attempt import Ending, Outcome
from workerd.core.events import INFO, WARNING
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics

_OVERHEAD = 10e-6  # a worker's own time for each job
_MEMORY = 0.9  # the weight that an estimate keeps against one more attempt


Observer = Callable[[list[Outcome], bool], None]  # is also told whether all of them succeeded


class AttemptStats:
    def __init__(self, log: Log, metrics: Metrics, observe: Observer) -> None:
        self._log = log
        self._metrics = metrics
        self._observe = observe
        self.costs: dict[str, float] = {}  # by task, in seconds; the writer only looks up
        self.streaks: dict[str, int] = {}  # see `Demand`
        self.clock_offset = 0.0

    def enter(self, outcomes: list[Outcome]) -> None:
        metrics, offset, succeeded = self._metrics, self.clock_offset, Ending.SUCCEEDED
        durations: defaultdict[str, list[float]] = defaultdict(list)
        waits: defaultdict[str, list[float]] = defaultdict(list)
        for outcome in outcomes:
            ticket = outcome.ticket
            durations[ticket.task].append(outcome.ended - outcome.started)
            wait = outcome.started + offset - ticket.due_at
            waits[ticket.queue].append(wait if wait > 0 else 0)
        for queue, values in waits.items():
            metrics.waits[queue].observe(values)
        counts = {task: len(values) for task, values in durations.items()}
        others = [outcome for outcome in outcomes if outcome.ending is not succeeded]
        self._observe(outcomes, not others)
        for outcome in others:
            counts[outcome.ticket.task] -= 1
            self._enter_other(outcome)
        for task, values in durations.items():
            metrics.durations[task].observe(values)
            metrics.attempts[task, succeeded] += counts[task]
            self._learn(task, values)
            all_succeeded = counts[task] == len(values)
            self.streaks[task] = self.streaks.get(task, 0) + len(values) if all_succeeded else 0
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

    def _learn(self, task: str, durations: list[float]) -> None:
        mean = sum(durations) / len(durations) + _OVERHEAD
        kept = _MEMORY ** len(durations)
        self.costs[task] = self.costs.get(task, mean) * kept + mean * (1 - kept)
