"""Say why a worker is gone, if an operator would want to know."""

import time

from workerd.core.parsing.values import show_duration, show_size
from workerd.core.record import rfc3339
from workerd.core.status import Death
from workerd.linux.processes import describe_exit
from workerd.master.pools.worker import Worker
from workerd.master.pools.worker_state import Reason


def death_of(worker: Worker, code: int) -> Death | None:
    """To be asked before its jobs are taken from it."""
    cause = _cause(worker, code)
    if cause is None:
        return None
    return Death(
        at=rfc3339(time.time()),
        pid=worker.pid,
        pool=worker.code.pool,
        cause=cause,
        job=worker.head.id if worker.jobs else None,
        task=worker.head.task if worker.jobs else None,
    )


def _cause(worker: Worker, code: int) -> str | None:
    match worker.reason:
        case Reason.CRASH if worker.has_booted:
            return describe_exit(code)
        case Reason.CRASH:
            return f"{describe_exit(code)} while it started"
        case Reason.TIMEOUT if worker.has_booted:
            return "was ended at a job's timeout"
        case Reason.TIMEOUT:
            return "did not start within start_timeout"
        case Reason.MAX_MEMORY:
            return "was replaced for going over max_memory"
        case Reason.MEMORY_LIMIT:
            return "was killed for going over memory_limit"
        case Reason.LEASE:
            return "was ended when its host lost touch with the store"
    return None


def over_limit(worker: Worker) -> str:
    limit = show_size(worker.code.settings.memory_limit or 0)
    return f"took over {limit} of memory, the pool's memory_limit"


def load_problems(worker: Worker) -> list[str]:
    """A pool's `worker` that dies as it starts has printed why."""
    assert worker.loaded
    *others, last = worker.loaded.problems
    return [*others, f"{last}\n{worker.stray_text()}".strip()]


def boot_failure(worker: Worker, code: int) -> str:
    """Why a worker did not come to serve."""
    if worker.reason is Reason.MEMORY_LIMIT:
        return f"a worker with no job {over_limit(worker)}"
    if worker.reason is Reason.TIMEOUT:
        limit = show_duration(worker.code.settings.start_timeout)
        return f"importing the task code took over {limit} (pool.start_timeout)"
    if worker.loaded and worker.loaded.problems:
        return "\n".join(load_problems(worker))
    printed = worker.stray_text()
    if worker.loaded:
        return f"a worker {describe_exit(code)} as it started\n{printed}".strip()
    return printed or f"the process that imports the task code {describe_exit(code)}"
