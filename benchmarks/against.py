"""This checkout beside another: `python -m benchmarks.against /path/to/checkout`.

The other needs a `.venv` with its own workerd installed.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import race, rows
from benchmarks.loads.figure import met, number
from benchmarks.peers import procs
from benchmarks.peers.rig import Runner, rig

ROUNDS = 7
MOST_LOSS = 0.1
MEASURES = ("Bulk files, jobs/s", "Pickup p50, ms", "Idle memory, MiB")


def _bulk_rate(runner: Runner) -> float:
    """From the launch, less the time to start, as in the race."""
    seconds = []
    for bulk, jobs in ((1, 1), (1000, runner.jobs)):
        with rig(runner._replace(options={"bulk": bulk})) as r:
            r.submit(0, jobs)
            launched = r.launch()
            seconds.append((max(r.wait_for(jobs).values()) - launched) / 1e9)
    return runner.jobs / (seconds[1] - seconds[0])


def _at_rest(runner: Runner) -> tuple[float, float]:
    with rig(race.singly(runner)) as r:
        waits = race.pickups(r, 60)
        r.end_producer()
        time.sleep(0.2)
        return statistics.median(waits), procs.pss_mib(r.pids())


def _cells(text: str, ours: float, theirs: float) -> str:
    ratio = ours / theirs
    loss = 1 - ratio if text.endswith("/s") else ratio - 1
    return f"{text} | {number(ours)} | {number(theirs)} | {ratio:.2f} | {met(loss <= MOST_LOSS)}"


def _in_turns(runners: list[Runner], trial: Callable[[Runner], tuple]) -> list[list[float]]:
    """For each of two runners, the median of each of the trial's figures."""
    found: list[list[tuple]] = [[], []]
    for round_ in range(ROUNDS):
        for side in (0, 1) if round_ % 2 else (1, 0):
            found[side].append(trial(runners[side]))
            print(runners[side].programs, *map(number, found[side][-1]), file=sys.stderr)
    return [list(map(statistics.median, zip(*each, strict=True))) for each in found]


def compare(programs: Path) -> None:
    procs.adopt_orphans()
    ours = race.RUNNERS["workerd, bulk files"]
    runners = [ours, ours._replace(programs=programs)]
    # Floods come last, as in the race.
    rests = _in_turns(runners, _at_rest)
    rates = _in_turns(runners, lambda runner: (_bulk_rate(runner),))
    medians = [rate + rest for rate, rest in zip(rates, rests, strict=True)]
    heading = "Measure | This version | The other | Ratio | Within 10%, or better"
    rows.print_table(heading, map(_cells, MEASURES, *medians))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    programs = parser.parse_args().checkout.resolve() / ".venv" / "bin"
    if not os.access(programs / "workerd", os.X_OK):
        parser.error(f"there is no {programs / 'workerd'}; run `make .venv/installed` there")
    compare(programs)
