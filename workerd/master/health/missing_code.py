"""Which tasks this daemon cannot run for want of their code, and why."""

from workerd.core.pools import pool_of
from workerd.master.pools.pool import Pool
from workerd.master.pools.pools import Pools


def by_task(pools: Pools) -> dict[str, str]:
    broken = {name: pool for name, pool in pools.by_name.items() if pool.problem}
    if not (broken and pools.loader):
        return {}
    served = {task for pool in pools.by_name.values() for task in pool.served()}
    causes = {}
    for name, task in pools.loader.catalog.tasks.items():
        pool = broken.get(pool_of(task) or "")
        if pool and name not in served:
            causes[name] = _cause(pool, name)
    return causes


def of_task(pools: Pools, task: str) -> str:
    """Empty if nothing is missing. A task that no pool knows may be in a module that failed."""
    if pools.loader and task in pools.loader.catalog.tasks:
        return by_task(pools).get(task, "")
    return "; ".join(pool.problem for pool in pools.by_name.values() if not pool.load.found_all)


def _cause(pool: Pool, task: str) -> str:
    """The first line of the task's own problem, or else the problems of its whole pool."""
    return pool.load.problem_by_task.get(task, pool.problem).partition("\n")[0]
