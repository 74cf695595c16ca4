"""Every metric that the daemon exports. Each series that the catalog implies starts at zero."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import product

from workerd.core.attempt import Ending
from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError
from workerd.core.job import State
from workerd.core.verbs import VERBS
from workerd.linux.processes import resident_bytes
from workerd.master.monitoring.metrics import RESTART_REASONS, Histogram, MetricDefinition, Metrics
from workerd.master.pools.pools import Pools
from workerd.master.pools.worker_state import IN_SERVICE
from workerd.store.jobs.refusals import verb_of
from workerd.store.queries.reader import QueueStatus, Reader

gauge = partial(MetricDefinition, "gauge")
counter = partial(MetricDefinition, "counter")
histogram = partial(MetricDefinition, "histogram")

_QUEUE_GAUGES: dict[str, tuple[str, Callable[[QueueStatus], float]]] = {
    "depth": ("Jobs that are due and wait for a worker.", lambda q: q.depth),
    "oldest_seconds": ("How long the oldest of those has waited.", lambda q: q.oldest_seconds),
    "paused": ("1 while the queue is paused.", lambda q: q.state == "paused"),
    "slots": ("The queue's slots, or 0 for no limit.", lambda q: q.slots or 0),
    "slots_in_use": ("Jobs that workers have taken.", lambda q: q.slots_in_use),
}


def pool_metrics(pools: Pools, metrics: Metrics) -> Iterator[MetricDefinition]:
    """Most figures are given by pool, and under a name of their own for all pools together."""
    by_name = pools.by_name.copy()
    workers = {(name, state): 0 for name in by_name for state in ("idle", "busy")}
    memory = {(name,): 0 for name in by_name}
    for name, pool in by_name.items():
        for worker in list(pool.workers):
            if worker.jobs or worker.state in IN_SERVICE:
                workers[name, "busy" if worker.jobs else "idle"] += 1
                memory[name,] += worker.resident_bytes()
    targets = {(name,): pool.target for name, pool in by_name.items()}
    sizes = {(name,): pool.size for name, pool in by_name.items()}
    healthy = {(name,): int(not pool.problem) for name, pool in by_name.items()}
    restarts = {(name, reason): 0 for name in by_name for reason in RESTART_REASONS}
    restarts |= metrics.exits.copy()  # of removed pools too, so that the total never falls

    yield gauge("pool_workers", "Workers by state.", ("pool", "state"), workers)
    yield gauge("pool_workers_target", "Workers that there should be.", ("pool",), targets)
    yield gauge("pool_size", "The most workers that run plain jobs at once.", ("pool",), sizes)
    yield gauge("pool_memory_bytes", "Resident memory.", ("pool",), memory)
    yield gauge("pool_healthy", "1 while the pool can run all of its tasks.", ("pool",), healthy)
    yield counter("pool_worker_restarts", "Workers replaced.", ("pool", "reason"), restarts)

    yield gauge("workers", "Workers by state.", ("state",), _of_all_pools(workers))
    yield gauge("workers_target", "Workers that there should be.", (), {(): sum(targets.values())})
    yield counter("worker_restarts", "Workers replaced.", ("reason",), _of_all_pools(restarts))
    whole = {("master",): resident_bytes(), ("workers",): sum(memory.values())}
    yield gauge("memory_bytes", "Resident memory.", ("process",), whole)


def _of_all_pools(by_pool: dict[tuple[str, str], int]) -> Counter[tuple[str]]:
    totals: Counter[tuple[str]] = Counter()
    for (_, label), value in by_pool.items():
        totals[label,] += value
    return totals


def work_metrics(metrics: Metrics, catalog: Catalog) -> Iterator[MetricDefinition]:
    tasks = [name for name, task in catalog.tasks.items() if task.builtin != "multi"]
    attempts = {(task, str(end)): metrics.attempts[task, end] for task in tasks for end in Ending}
    yield counter("attempts", "Attempts that ended.", ("task", "outcome"), attempts)
    durations = {(task,): metrics.durations.get(task) or Histogram() for task in tasks}
    yield histogram("task_duration_seconds", "How long attempts ran.", ("task",), durations)
    waits = {(queue,): metrics.waits.get(queue) or Histogram() for queue in catalog.queues}
    yield histogram("task_wait_seconds", "From due to started.", ("queue",), waits)
    yield counter("spool_rejected", "Files with jobs that cannot run.", (), {(): metrics.rejected})


def refusal_metrics(counts: Counter[tuple[str, str]]) -> Iterator[MetricDefinition]:
    verbs = ("submit", *sorted(map(verb_of, VERBS)))
    values = {key: counts[key] for key in product(verbs, ("refused", "ignored"))}
    text = "What submitters sent that came to nothing."
    yield counter("refusals", text, ("verb", "outcome"), values)


def store_metrics(catalog: Catalog) -> Iterator[MetricDefinition]:
    """Left out while the store cannot be read: `workerd_healthy` says so."""
    try:
        with closing(Reader(catalog)) as reader:
            queues = reader.queues()
            size = reader.db.size()
            identity = reader.identity()
    except StoreError:
        return
    # Hosts that share a store each export its gauges; queries group by this to count them once.
    store = f"{'shared' if catalog.store else catalog.host}-{identity}"
    yield gauge("store_info", "Names the store that is used.", ("store",), {(store,): 1})
    # The store may have queues that the catalog has dropped.
    names = list(dict.fromkeys([*catalog.queues, *queues]))
    for figure, (text, value_of) in _QUEUE_GAUGES.items():
        values = {(name,): float(value_of(queues[name])) if name in queues else 0 for name in names}
        yield gauge(f"queue_{figure}", text, ("queue",), values)
    jobs = {
        (name, str(state)): queues[name].jobs.get(state, 0) if name in queues else 0
        for name in names
        for state in State
    }
    yield gauge("jobs", "Jobs in the store.", ("queue", "state"), jobs)
    yield gauge("store_bytes", "The size of the store.", (), {(): size})
    disks = {
        (name,): os.statvfs(path)
        for name in ("spool", "state")
        if os.path.isdir(path := getattr(catalog, name))
    }
    free = {name: disk.f_bavail * disk.f_frsize for name, disk in disks.items()}
    yield gauge("disk_free_bytes", "Free space.", ("folder",), free)
    whole = {name: disk.f_blocks * disk.f_frsize for name, disk in disks.items()}
    yield gauge("disk_size_bytes", "The size of the file system.", ("folder",), whole)


def health_metrics(problems: dict[str, str], dropped_lines: int) -> Iterator[MetricDefinition]:
    parts = {(part,): float(not problem) for part, problem in problems.items()}
    yield gauge("healthy", "1 while this part of the daemon works.", ("part",), parts)
    yield counter("log_lines_lost", "Log lines that could not be written.", (), {(): dropped_lines})
