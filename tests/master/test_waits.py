"""Callers who wait for a job's end."""

import tracemalloc
from types import SimpleNamespace

from workerd.master.writer.waits import Waits


def commit(waits, *ended):
    store = SimpleNamespace(shared=False, rows=lambda *query: [])
    waits.after_claim(SimpleNamespace(finished=ended, db=store))
    waits.committed()


def test_answered_callers_take_no_memory_while_another_still_waits():
    waits, answers = Waits(), []
    waits.add("slow", 600, answers.append)
    tracemalloc.start()
    for number in range(10_000):
        waits.add(f"quick{number}", 3600, bool)
        commit(waits, f"quick{number}")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 200_000
    assert 500 < waits.wait() <= 600
    commit(waits, "slow")
    assert answers == [True]
