"""Which tasks this daemon cannot run for want of their code, and why."""

import re

from workerd.core.plural import plural
from workerd.core.pools import pool_of
from workerd.master.pools.pool import Pool
from workerd.master.pools.pools import Pools

_OF_A_TASK = re.compile(r".*?: tasks\.\S+: (.*)")


def each_cause_once(problems: list[str]) -> list[str]:
    """One broken module can take hundreds of tasks with it."""
    by_cause: dict[str, list[str]] = {}
    for problem in problems:
        found = _OF_A_TASK.match(problem)
        by_cause.setdefault(found[1] if found else problem, []).append(problem)
    return [
        f"{first} (and {plural(len(others), 'other task')})" if others else first
        for first, *others in by_cause.values()
    ]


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
