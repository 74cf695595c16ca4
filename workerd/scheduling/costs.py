"""How long the next attempt of each kind is expected to take, from those that have ended."""

from workerd.scheduling.demand import HORIZON, LINE, Kind

_OVERHEAD = 10e-6  # a worker's own time for each job
_KEPT_WEIGHT = 0.9  # the weight that an estimate keeps against one more attempt
_FIRST_COUNTS_AS = 4  # attempts, in the estimate for other new kinds
_LONG = 2 * HORIZON
_LONG_COUNTS_FOR = 1000  # attempts, after which a long one is forgotten


class Costs:
    def __init__(self) -> None:
        self.by_kind: dict[Kind, float] = {}  # in seconds
        self.of_new_kind = HORIZON  # follows what other kinds' first attempts took
        self.streaks: dict[Kind, int] = {}  # successes since an attempt ended otherwise
        self._means: dict[Kind, float] = {}
        self._long_counts_for: dict[Kind, int] = {}  # so many more attempts

    def learn(self, kind: Kind, durations: list[float], all_succeeded: bool) -> None:
        count = len(durations)
        mean = sum(durations) / count + _OVERHEAD
        if kind not in self._means:
            self.of_new_kind = _blend(self.of_new_kind, min(mean, HORIZON), _FIRST_COUNTS_AS)
        mean = self._means[kind] = _blend(self._means.get(kind, mean), mean, count)
        # A job that is lined up behind a long one loses its place in the order. So a task that
        # has had one lately is not lined up, however short its other jobs are.
        left = (
            _LONG_COUNTS_FOR
            if max(durations) >= _LONG
            else self._long_counts_for.get(kind, 0) - count
        )
        self._long_counts_for[kind] = max(left, 0)
        self.by_kind[kind] = max(mean, LINE) if left > 0 else mean
        self.streaks[kind] = self.streaks.get(kind, 0) + count if all_succeeded else 0


def _blend(estimate: float, mean: float, count: int) -> float:
    kept = _KEPT_WEIGHT**count
    return estimate * kept + mean * (1 - kept)
