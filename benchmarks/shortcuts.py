"""What each shortcut gains: `python -m benchmarks.shortcuts [ROW ...]`.

Two daemons take turns at one load, and one of them has the shortcut switched off.
"""

import contextlib
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import rows
from benchmarks.loads.daemon import Daemon, daemon, job
from benchmarks.loads.figure import met, number
from benchmarks.peers.procs import cpu_seconds
from benchmarks.workload import busy_machine, slow_syncs, timed
from tests import switches
from tests.rig import tree

ROUNDS = 5
LEAST_GAIN = 1.2
LEAST_WHEN_BUSY = 0.95  # no loss, to within what runs differ by
HEADING = (
    "Shortcut | Load | With | Without | Gain | On a busy machine | CPU time, without over with | "
    "Earns its place"
)


def pickup(running: Daemon) -> float:
    """Microseconds from a drop to the start, at the median."""
    dropped = {}
    for _ in range(20):
        name = f"lone{time.monotonic_ns()}"
        dropped[name] = running.drop([job(name)])
        time.sleep(0.03)
    running.ledger.wait(name)
    starts = running.ledger.starts("lone")
    return 1e6 * statistics.median(starts[name] - at for name, at in dropped.items())


def _drain(count: int, make: Callable[[int], dict]) -> Callable[[Daemon], float]:
    """Microseconds for each job."""
    return lambda running: 1e6 * timed(running.site, map(make, range(count))) / count


def _master_time(count: int, make: Callable[[int], dict]) -> Callable[[Daemon], float]:
    """Microseconds of the master's CPU time for each job, which bounds a host with many cores."""

    def microseconds(running: Daemon) -> float:
        master = [running.site.process.pid]
        before = cpu_seconds(master)
        timed(running.site, map(make, range(count)))
        return 1e6 * (cpu_seconds(master) - before) / count

    return microseconds


class Load(NamedTuple):
    text: str
    microseconds: Callable[[Daemon], float]
    workers: int = 2
    syncs_slowly: bool = False


PICKUP = Load("pickup", pickup)
SLOW_PICKUP = Load("pickup, with 5 ms syncs", pickup, syncs_slowly=True)
INSTANT = Load("an instant job", _drain(30_000, lambda n: {"task": "noop", "args": n}))
FEW_INSTANT = Load("an instant job", _drain(8000, lambda n: {"task": "noop", "args": n}))
KEYED = Load("a job with a lock", _drain(20_000, lambda n: {"task": "noop", "lock": n}))
SHORT = Load(
    "the master's time for a job of 0.3 ms",
    _master_time(5000, lambda n: {"task": "spin", "args": 7500}),
)
NAPS = Load(
    "the master's time for a job of 20 ms, on 128 workers",
    _master_time(6000, lambda n: job(n, 0.02)),
    workers=128,
)
STEP = Load(
    "a step of one workflow",
    lambda running: 1e6 * timed(running.site, [{"task": "flow", "args": 2000}]) / 2000,
)


class Shortcut(NamedTuple):
    text: str
    switch: str
    load: Load


ROWS = {
    "head_start": Shortcut("The head start", "no_head_start", PICKUP),
    "head_start_slow": Shortcut("The head start", "no_head_start", SLOW_PICKUP),
    "polling": Shortcut("Reading busy workers at intervals", "no_polling", SHORT),
    "lines": Shortcut("Lining jobs up on a worker", "no_lines", FEW_INSTANT),
    "unrecorded": Shortcut("Not storing short jobs as running", "no_unrecorded_starts", INSTANT),
    "usual_length": Shortcut("... nor those of a usual length", "no_usual_length", NAPS),
    "gathering": Shortcut("Gathering outcomes for a commit", "no_gathering", SHORT),
    "steps_alone": Shortcut("A commit of nothing but steps", "no_steps_alone", STEP),
    "plain_insert": Shortcut("A short insert for plain jobs", "no_plain_insert", INSTANT),
    "plain_success": Shortcut("Storing a success without a read", "no_plain_success", INSTANT),
    "bundles": Shortcut("One row for jobs that are queued together", "no_bundles", INSTANT),
    "long_inserts": Shortcut("Many rows in one insert", "no_long_inserts", INSTANT),
    "columns": Shortcut("Leaving empty columns out of an insert", "no_skipped_columns", KEYED),
}


def _in_turns(load: Load, daemons: list[Daemon]) -> list[float]:
    rounds = [[load.microseconds(each) for each in daemons] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def compare(shortcut: Shortcut) -> str:
    load = shortcut.load
    with contextlib.ExitStack() as stack:
        env = stack.enter_context(slow_syncs()) if load.syncs_slowly else None
        settings = {"workers": load.workers}
        daemons = [
            stack.enter_context(daemon(switches.prefix(switch), env, **settings))
            for switch in ("", shortcut.switch)
        ]

        def cpu() -> list[float]:
            return [cpu_seconds(tree(each.site.process.pid)) for each in daemons]

        before = cpu()
        on, off = _in_turns(load, daemons)
        cpu_on, cpu_off = (after - first for first, after in zip(before, cpu(), strict=True))
        with busy_machine():
            busy_on, busy_off = _in_turns(load, daemons)
    gain, busy_gain = off / on, busy_off / busy_on
    return (
        f"{shortcut.text} | {load.text} | {number(on)} µs | {number(off)} µs | {gain:.2f} | "
        f"{busy_gain:.2f} | {cpu_off / cpu_on:.2f} | "
        f"{met(gain >= LEAST_GAIN and busy_gain >= LEAST_WHEN_BUSY)}"
    )


def measure(names: list[str] | None = None) -> str:
    return rows.print_table(HEADING, (compare(ROWS[name]) for name in names or ROWS))


if __name__ == "__main__":
    measure(rows.chosen(ROWS, __doc__))
