"""What has ended between two looks at the queues.

A worker or a slot is free for a moment between any two short jobs. A look that catches such a
moment says nothing of a job that is rightly behind them.
"""

from collections import Counter
from collections.abc import Mapping

from workerd.core.catalog import Catalog
from workerd.core.pools import route_of
from workerd.master.monitoring.metrics import Histogram, Metrics
from workerd.store.queries.startable import StartableJob

_STREAM = 30  # attempts; with fewer between two looks, a free worker is not one between two jobs


class Flow:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._queue_totals: Counter[str] = Counter()
        self._task_totals: Counter[str] = Counter()
        self._by_queue: Counter[str] = Counter()
        self._by_route: Counter[str] = Counter()
        self._routes: dict[str, str] = {}  # by task

    def look(self, catalog: Catalog) -> None:
        queue_totals = _totals(self._metrics.waits)
        task_totals = _totals(self._metrics.durations)
        self._routes = {name: route_of(name, task) for name, task in catalog.tasks.items()}
        self._by_queue = queue_totals - self._queue_totals
        self._by_route.clear()
        for task, count in (task_totals - self._task_totals).items():
            if task in self._routes:
                self._by_route[self._routes[task]] += count
        self._queue_totals = queue_totals
        self._task_totals = task_totals

    def is_ahead_of(self, job: StartableJob) -> bool:
        """Whether jobs that it competes with have kept ending."""
        if job.slots is not None or job.tenant_slots is not None:
            return self._by_queue[job.queue] > 0
        for_its_workers = self._by_route[self._routes.get(job.task, "")]
        return not job.is_held and min(self._by_queue[job.queue], for_its_workers) >= _STREAM


def _totals(histograms: Mapping[str, Histogram]) -> Counter[str]:
    return Counter({name: each.cumulative()[-1] for name, each in histograms.items()})
