"""Limits, order and fairness under load: `python -m benchmarks.limits [ROW ...]`."""

import argparse
from functools import partial

from benchmarks.loads import costs, mixed, neighbours, tenants
from benchmarks.loads.figure import Figure

ROWS = {
    "rate100": partial(neighbours.rate, 100),
    "rate500": partial(neighbours.rate, 500),
    "slots1": neighbours.one_slot,
    "behind_file": neighbours.behind_file,
    "behind_files": neighbours.behind_files,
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


def measure(names: list[str] | None = None) -> dict[str, list[Figure]]:
    print("| Load | Result | Must be | Met |\n| --- | --- | --- | --- |")
    figures = {}
    for name in names or ROWS:
        figures[name] = ROWS[name]()
        for figure in figures[name]:
            print(f"| {figure.cells()} |", flush=True)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    rows = parser.parse_args().rows
    if unknown := [row for row in rows if row not in ROWS]:
        parser.error(f"no row {unknown[0]}; there are {', '.join(ROWS)}")
    measure(rows)
