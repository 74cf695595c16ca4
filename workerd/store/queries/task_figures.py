"""How a task's latest jobs went, on all hosts."""

import math

from msgspec import Struct

from workerd.core.catalog import Retention
from workerd.core.job import State
from workerd.core.record import rfc3339
from workerd.store.db.database import Database

SAMPLE = 200
_WINDOW = 1000  # rows, so that one look costs the same whatever the backlog
_ENDED_IN_WINDOW = f"""
    SELECT seq, state, started_at, finished_at FROM (
        SELECT seq, state, started_at, finished_at FROM jobs
        WHERE task = ? AND seq <= ? ORDER BY seq DESC LIMIT {_WINDOW}
    ) AS newest
    WHERE state IN ('succeeded', 'failed') ORDER BY seq DESC LIMIT ?
"""
_FIRST = "SELECT seq FROM jobs WHERE task = ? ORDER BY seq LIMIT 1"
_LAST = "SELECT seq FROM jobs WHERE task = ? ORDER BY seq DESC LIMIT 1"


class Figures(Struct):
    """Of the latest jobs that succeeded or failed. Run times are those of their last attempts."""

    succeeded: int
    failed: int
    duration_p50: float | None
    duration_p99: float | None
    last_ended_at: str | None


def span_of(retention: Retention) -> float:
    """Further back only failures are kept, or only successes, which would falsify the rate."""
    return min(retention.succeeded, retention.failed)


def figures_of(db: Database, task: str, span: float) -> Figures:
    with db.reading() as now:
        latest = db.rows(_ENDED_IN_WINDOW, task, _newest_ended(db, task), SAMPLE)
    ended = [(state, start, end) for _, state, start, end in latest if end >= now - span]
    durations = sorted(end - start for _, start, end in ended if start)
    succeeded = sum(state == State.SUCCEEDED for state, _, _ in ended)
    return Figures(
        succeeded=succeeded,
        failed=len(ended) - succeeded,
        duration_p50=_quantile(durations, 0.5),
        duration_p99=_quantile(durations, 0.99),
        last_ended_at=rfc3339(max((end for _, _, end in ended), default=None)),
    )


def _newest_ended(db: Database, task: str) -> int:
    """Its seq, or 0. Behind a backlog it is found by halving, as jobs end roughly in order."""
    edges = db.rows(_FIRST, task) + db.rows(_LAST, task)
    if not edges:
        return 0
    [(low,), (high,)] = edges
    newest = 0
    guess = high
    while low <= high:
        if ended := db.rows(_ENDED_IN_WINDOW, task, guess, 1):
            newest = ended[0][0]
            low = guess + 1
        else:
            high = guess - 1
        guess = (low + high) // 2
    return newest


def _quantile(ordered: list[float], share: float) -> float | None:
    return round(ordered[math.ceil(share * len(ordered)) - 1], 6) if ordered else None
