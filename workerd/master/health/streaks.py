"""Notice a pool in which no job ends by itself any more: each one times out or crashes."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from workerd.core.attempt import Ending, Outcome
from workerd.core.pools import pool_of
from workerd.master.monitoring.metrics import MetricDefinition
from workerd.master.pools.pools import Pools

QUIET = 120.0  # a streak is no longer reported once it has not grown for this long
_LEAST_ATTEMPTS = 5
_LEAST_JOBS = 3  # a job or two, with their reruns, say nothing of the pool
_KEPT = 50
_VERBS = {Ending.TIMEOUT: "timed out", Ending.CRASH: "crashed"}
_BY_ITSELF = (Ending.SUCCEEDED, Ending.FAILED, Ending.YIELDED)


class _Loss(NamedTuple):
    seq: int
    task: str
    ending: Ending
    pid: int | None
    reported_until: float


class Streaks:
    """The loop enters outcomes. Any thread may ask for `problems` and `metrics`."""

    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._losses: dict[str, list[_Loss]] = {}  # by pool; each list is replaced, never changed

    def enter(self, outcomes: list[Outcome], all_succeeded: bool) -> None:
        """They are one worker's."""
        if not outcomes or (all_succeeded and not self._losses):
            return
        loader = self._pools.loader
        task = loader.catalog.tasks.get(outcomes[0].ticket.task) if loader else None
        if not (task and (pool := pool_of(task))):
            return
        for outcome in outcomes:
            if outcome.ending in _BY_ITSELF:
                self._losses.pop(pool, None)
            elif outcome.ending in _VERBS:
                self._add(pool, outcome)

    def _add(self, pool: str, outcome: Outcome) -> None:
        losses = self._losses.get(pool, [])
        if outcome.ending is Ending.CRASH and any(each.pid == outcome.pid for each in losses):
            return  # one death, however many async jobs it took along
        # The next attempt needs as long as this one to time out.
        until = time.monotonic() + max(QUIET, 2 * (outcome.ended - outcome.started))
        loss = _Loss(outcome.ticket.seq, outcome.ticket.task, outcome.ending, outcome.pid, until)
        self._losses[pool] = [*losses, loss][-_KEPT:]

    def _failing(self) -> dict[str, list[_Loss]]:
        return {
            pool: losses
            for pool, losses in self._losses.copy().items()
            if pool in self._pools.by_name
            and len(losses) >= _LEAST_ATTEMPTS
            and len({each.seq for each in losses}) >= _LEAST_JOBS
            and time.monotonic() < losses[-1].reported_until
        }

    def problems(self) -> list[str]:
        return [_describe(pool, losses) for pool, losses in self._failing().items()]

    def metrics(self) -> Iterator[MetricDefinition]:
        failing = {(pool, str(end)): 0 for pool in self._pools.by_name.copy() for end in _VERBS}
        for pool, losses in self._failing().items():
            failing |= {(pool, str(each.ending)): 1 for each in losses}
        text = "1 while the pool's jobs keep ending this way."
        yield MetricDefinition("gauge", "pool_failing", text, ("pool", "outcome"), failing)


def _describe(pool: str, losses: list[_Loss]) -> str:
    counts = Counter((each.task, each.ending) for each in losses).most_common(3)
    kinds = ", ".join(f'{count} of "{task}" {_VERBS[ending]}' for (task, ending), count in counts)
    return f'none of the last {len(losses)} attempts in the pool "{pool}" ran to its end: {kinds}'
