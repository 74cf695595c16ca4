"""The master's loop, in a process of its own, since it takes over signals."""

import subprocess
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

from workerd.master.loop import Loop


def _cancel_many_timeouts():
    loop, fired = Loop(), []
    loop.later(600, list)  # as the pulse for systemd, which is always due before a job's timeout
    tracemalloc.start()
    for number in range(20_000):
        loop.later(3600, list).cancel()
        if number % 1000 == 0:
            loop.later(0, partial(fired.append, number))
        if number % 7000 == 0:
            loop.turn(time.monotonic())
    held, _ = tracemalloc.get_traced_memory()
    loop.turn(time.monotonic())
    assert fired == list(range(0, 20_000, 1000))
    assert held < 500_000


def test_timeouts_of_jobs_that_have_ended_take_no_memory():
    code = "from tests.master.test_loop import _cancel_many_timeouts as run; run()"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
