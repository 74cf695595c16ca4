"""What it costs to submit: the import, the command, one job, and many.

Each pair is timed in turns, so that both sides meet the same load, and compared by medians.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import workerd
from tests.rig import Site
from workerd.spool.layout import make_spool

STARTS = 30
SINGLES = 3000
MANY = 100_000
ARGS = {"value": "uploads/2027/01/photo.png"}
TIMED_IMPORT = (
    "import time; t = time.perf_counter(); import workerd; {}; print(time.perf_counter() - t)"
)


def medians(rounds: int, *sides: Callable[[], object]) -> list[float]:
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, seconds in zip(sides, times, strict=True):
            started = time.perf_counter()
            side()
            seconds.append(time.perf_counter() - started)
    return [statistics.median(each) for each in times]


def import_ms(then: str) -> float:
    command = [sys.executable, "-P", "-c", TIMED_IMPORT.format(then)]
    return 1000 * statistics.median(float(subprocess.check_output(command)) for _ in range(STARTS))


def command_over_python_ms(site: Site) -> float:
    submit = [Path(sys.executable).with_name("workerd"), "submit", "echo", "value=1"]
    bare, ours = medians(
        STARTS,
        lambda: subprocess.check_output([sys.executable, "-c", "pass"]),
        lambda: subprocess.check_output([*submit, "-c", site.catalog]),
    )
    return 1000 * (ours - bare)


def single(site: Site, elsewhere: str) -> dict[str, float]:
    """The bare side is as durable as the client: it syncs the file, and the folder's new name."""
    client, numbers = workerd.Client(site.spool), itertools.count()
    data = json.dumps({"task": "echo", "args": ARGS, "id": "0" * 26}).encode()

    def bare() -> None:
        name = f"{next(numbers):021}"
        file = os.open(f"{elsewhere}/.{name}", os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(file, data)
        os.fsync(file)
        os.close(file)
        os.rename(f"{elsewhere}/.{name}", f"{elsewhere}/{name}.jsonl")
        folder = os.open(elsewhere, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)

    floor, ours = medians(SINGLES, bare, lambda: client.submit("echo", ARGS))
    return {
        "bare_write_us": floor * 1e6,
        "submit_us": ours * 1e6,
        "submit_over_bare_percent": 100 * (ours / floor - 1),
    }


def many_per_second(site: Site) -> float:
    client, jobs = workerd.Client(site.spool), [{"task": "echo", "args": ARGS}] * MANY
    return MANY / medians(3, lambda: client.submit_many(jobs))[0]


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder).configure()
        make_spool(str(site.spool))
        os.mkdir(elsewhere := f"{folder}/bare")
        figures = {
            "import_ms": import_ms("pass"),
            "import_with_client_ms": import_ms("workerd.Client"),
            "command_over_python_ms": command_over_python_ms(site),
            **single(site, elsewhere),
            "submit_many_per_second": many_per_second(site),
        }
        try:  # a daemon must be able to run every job that was counted
            site.start().wait_for_count(STARTS + SINGLES + 3 * MANY)
        except AssertionError as error:
            error.add_note(f"{site.counts()}; daemon's exit status: {site.process.poll()}")
            error.add_note(site.log()[-2000:])
            raise
        finally:
            site.close()
    return {name: round(value, 2) for name, value in figures.items()}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
