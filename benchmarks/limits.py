"""Limits, order and fairness under load: `python -m benchmarks.limits [ROW ...]`."""

from functools import partial

from benchmarks import rows
from benchmarks.loads import costs, mixed, neighbours, tenants

ROWS = {
    "rate100": partial(neighbours.rate, 100),
    "rate500": partial(neighbours.rate, 500),
    "slots1": neighbours.one_slot,
    "behind_file": neighbours.behind_file,
    "behind_files": neighbours.behind_files,
    "behind_queues": neighbours.behind_queues,
    "worker_time": neighbours.worker_time,
    "order": neighbours.order,
    "expiry": neighbours.expiry,
    "callback": neighbours.callback,
    "unique": neighbours.unique,
    "workers256": partial(neighbours.many_workers, 256, must=0.9),
    "workers500": partial(neighbours.many_workers, 500, must=0.8),
    "plain": costs.plain,
    **costs.COSTS,
    "tenant_turns": tenants.turns,
    "tenants": tenants.many,
    "tenant_limit": tenants.at_limit,
    "mixed": mixed.mixed,
}


def measure(names: list[str] | None = None) -> str:
    cells = (figure.cells() for name in names or ROWS for figure in ROWS[name]())
    return rows.print_table("Load | Result | Must be | Met", cells)


if __name__ == "__main__":
    measure(rows.chosen(ROWS, __doc__))
