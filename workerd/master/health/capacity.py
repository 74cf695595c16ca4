"""Whether a job could be given a worker now, judged by the workers alone."""

from collections import Counter

from workerd.core.pools import Runner
from workerd.master.pools.pool import PLAIN, Pool
from workerd.master.pools.pools import Pools
from workerd.master.pools.worker import Role
from workerd.master.pools.worker_state import COUNTED, IN_SERVICE, WorkerState
from workerd.store.queries.startable import StartableJob


class Capacity:
    """Good for one turn of the loop."""

    def __init__(self, pools: Pools) -> None:
        self._served = {
            task: (pool, role)
            for pool in pools.by_name.values()
            for task, role in pool.served().items()
        }
        self._running: set[int] = set()
        self._slots_in_use: Counter[str] = Counter()  # by queue
        self._tenant_slots_in_use: Counter[tuple[str, str]] = Counter()  # by queue and tenant
        self._has_room: dict[tuple[str, Role], bool] = {}
        for worker in pools.workers:
            if worker.jobs:
                shares = worker.role.runner is Runner.ASYNC
                started = list(worker.jobs.values()) if shares else [worker.head]
                self._running.update(ticket.seq for ticket in started)
                self._slots_in_use.update(ticket.queue for ticket in started)
                self._tenant_slots_in_use.update((each.queue, each.tenant) for each in started)

    def free_pool_for(self, job: StartableJob) -> str | None:
        """None if it runs already, or has a reason to wait."""
        if job.seq in self._running or job.task not in self._served:
            return None
        if _is_full(job.slots, self._slots_in_use[job.queue]):
            return None
        if _is_full(job.tenant_slots, self._tenant_slots_in_use[job.queue, job.tenant]):
            return None
        pool, role = self._served[job.task]
        if job.runs_alone and role.runner is Runner.ASYNC:
            role = PLAIN
        if (job.task, role) not in self._has_room:
            self._has_room[job.task, role] = _has_room(pool, role, job.task)
        return pool.name if self._has_room[job.task, role] and _is_for(pool, job) else None


def _is_full(slots: int | None, in_use: int) -> bool:
    return slots is not None and in_use >= slots


def _is_for(pool: Pool, job: StartableJob) -> bool:
    assert pool.load.code
    catalog = pool.load.code.catalog
    queues = pool.load.code.settings.queues
    if not catalog.store:
        return True
    hosts = catalog.tasks[job.task].hosts
    return (not hosts or catalog.host in hosts) and (not queues or job.queue in queues)


def _has_room(pool: Pool, role: Role, task: str) -> bool:
    """A worker that the pool could start is as good as a free one. One that is booting is not."""
    counted = [worker for worker in pool.workers if worker.state in COUNTED]
    peers = [worker for worker in counted if worker.role == role]
    is_growing = any(worker.state is WorkerState.STARTING for worker in peers)
    can_grow = len(peers) < pool.size and not is_growing
    if role.runner is Runner.ASYNC:
        most = pool.concurrency_of(task)
        serving = [worker for worker in peers if worker.state is WorkerState.SERVING]
        return can_grow or any(worker.count_jobs(task) < most for worker in serving)
    busy = [worker for worker in counted if worker.jobs and worker.role.runner is not Runner.ASYNC]
    has_idle = any(worker.state in IN_SERVICE and not worker.jobs for worker in peers)
    return len(busy) < pool.size and (has_idle or can_grow)
