"""Say why a worker is gone, if an operator would want to know."""

import time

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
