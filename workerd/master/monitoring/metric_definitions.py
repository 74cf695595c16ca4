"""Every metric that the daemon exports. Each series that the catalog implies starts at zero."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing

from workerd.core.attempt import Ending
from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError
from workerd.core.job import State
from workerd.linux.processes import resident_bytes
from workerd.master.monitoring.metrics import RESTART_REASONS, Histogram, MetricDefinition, Metrics
from workerd.master.pools.pools import Pools
from workerd.master.pools.worker_state import IN_SERVICE
from workerd.store.queries.reader import QueueStatus, Reader

_QUEUE_GAUGES: dict[str, tuple[str, Callable[[QueueStatus], float]]] = {
    "depth": ("Jobs that are due and wait for a worker.", lambda q: q.depth),
    "oldest_seconds": ("How long the oldest of those has waited.", lambda q: q.oldest_seconds),
    "paused": ("1 while the queue is paused.", lambda q: q.state == "paused"),
    "slots": ("The queue's slots, or 0 for no limit.", lambda q: q.slots or 0),
    "slots_in_use": ("Jobs that workers have taken.", lambda q: q.slots_in_use),
}


def pool_metrics(pools: Pools, metrics: Metrics) -> Iterator[MetricDefinition]:
    """Each figure is given by pool, and under a name of its own for all pools together."""
    by_name = pools.by_name.copy()
    counts = {(name, state): 0 for name in by_name for state in ("idle", "busy")}
    memory = {(name,): 0 for name in by_name}
    for name, pool in by_name.items():
        for worker in list(pool.workers):
            if worker.jobs or worker.state in IN_SERVICE:
                counts[name, "busy" if worker.jobs else "idle"] += 1
                memory[name,] += resident_bytes(worker.pid or 0)
    targets = {(name,): pool.target for name, pool in by_name.items()}
    restarts = {
        (name, why): metrics.exits[name, why] for name in by_name for why in RESTART_REASONS
    }
    figures = [
        MetricDefinition("gauge", "workers", "Workers by state.", ("state",), counts),
        MetricDefinition("gauge", "workers_target", "Workers that there should be.", (), targets),
        MetricDefinition("counter", "worker_restarts", "Workers replaced.", ("reason",), restarts),
    ]
    for figure in figures:
        yield figure._replace(name=f"pool_{figure.name}", labels=("pool", *figure.labels))
        by_pool = metrics.exits.copy() if figure.kind == "counter" else {}  # removed pools too
        totals: dict[tuple[str, ...], float] = {}
        for key, value in {**figure.values, **by_pool}.items():
            assert not isinstance(value, Histogram)
            totals[key[1:]] = totals.get(key[1:], 0) + value
        yield figure._replace(values=totals)
    yield MetricDefinition("gauge", "pool_memory_bytes", "Resident memory.", ("pool",), memory)
    whole = {("master",): resident_bytes(), ("workers",): sum(memory.values())}
    yield MetricDefinition("gauge", "memory_bytes", "Resident memory.", ("process",), whole)
    healthy = {(name,): float(not pool.problem) for name, pool in by_name.items()}
    text = "1 while the pool can run all of its tasks."
    yield MetricDefinition("gauge", "pool_healthy", text, ("pool",), healthy)


def work_metrics(metrics: Metrics, catalog: Catalog) -> Iterator[MetricDefinition]:
    tasks = [name for name, task in catalog.tasks.items() if task.builtin != "multi"]
    attempts = {(task, str(end)): metrics.attempts[task, end] for task in tasks for end in Ending}
    yield MetricDefinition(
        "counter", "attempts", "Attempts that ended.", ("task", "outcome"), attempts
    )
    durations = {(task,): metrics.durations.get(task) or Histogram() for task in tasks}
    yield MetricDefinition(
        "histogram", "task_duration_seconds", "How long attempts ran.", ("task",), durations
    )
    waits = {(queue,): metrics.waits.get(queue) or Histogram() for queue in catalog.queues}
    yield MetricDefinition(
        "histogram", "task_wait_seconds", "From due to started.", ("queue",), waits
    )
    yield MetricDefinition(
        "counter", "spool_rejected", "Files with jobs that cannot run.", (), {(): metrics.rejected}
    )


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
    yield MetricDefinition(
        "gauge", "store_info", "Names the store that is used.", ("store",), {(store,): 1}
    )
    # The store may have queues that the catalog has dropped.
    names = list(dict.fromkeys([*catalog.queues, *queues]))
    for gauge, (text, value_of) in _QUEUE_GAUGES.items():
        values = {(name,): float(value_of(queues[name])) if name in queues else 0 for name in names}
        yield MetricDefinition("gauge", f"queue_{gauge}", text, ("queue",), values)
    jobs = {
        (name, str(state)): queues[name].jobs.get(state, 0) if name in queues else 0
        for name in names
        for state in State
    }
    yield MetricDefinition("gauge", "jobs", "Jobs in the store.", ("queue", "state"), jobs)
    yield MetricDefinition("gauge", "store_bytes", "The size of the store.", (), {(): size})
    disks = {
        (name,): os.statvfs(path)
        for name in ("spool", "state")
        if os.path.isdir(path := getattr(catalog, name))
    }
    free = {name: disk.f_bavail * disk.f_frsize for name, disk in disks.items()}
    yield MetricDefinition("gauge", "disk_free_bytes", "Free space.", ("folder",), free)
    whole = {name: disk.f_blocks * disk.f_frsize for name, disk in disks.items()}
    yield MetricDefinition(
        "gauge", "disk_size_bytes", "The size of the file system.", ("folder",), whole
    )


def health_metrics(problems: dict[str, str], dropped_lines: int) -> Iterator[MetricDefinition]:
    parts = {(part,): float(not problem) for part, problem in problems.items()}
    yield MetricDefinition(
        "gauge", "healthy", "1 while this part of the daemon works.", ("part",), parts
    )
    yield MetricDefinition(
        "counter", "log_lines_lost", "Log lines that could not be written.", (), {(): dropped_lines}
    )
