"""A filter by state touches only the jobs that are truly in that state."""

import pytest

from tests.rig import until

APP = """
import asyncio, os, time, workerd
ledger = os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def mark(what):
    os.write(ledger, f"{what} {workerd.current_job().id}\\n".encode())

def plain(seconds):
    mark("start"); time.sleep(seconds); mark("end")

async def shared(seconds):
    mark("start"); await asyncio.sleep(seconds); mark("end")
"""


@pytest.mark.parametrize(("task", "seconds"), [("plain", 0.004), ("plain", 0.06), ("shared", 0.1)])
def test_cancelling_the_queued_jobs_of_a_busy_pool_cuts_none_off(site, task, seconds):
    (site.folder / "app.py").write_text(APP)
    tasks = {"plain": {"call": "app:plain"}, "shared": {"call": "app:shared", "concurrency": 2}}
    site.start(tasks, workers=24)
    site.drop([{"task": task, "args": seconds}] * 20_000)
    until(lambda: sum(site.counts().values()) == 20_000 and len(site.lines()) > 400)
    site.cli("cancel", "--state", "queued")
    until(lambda: site.counts()["queued"] == site.counts()["running"] == 0)
    counts, marks = site.counts(), [line.split()[0] for line in site.lines()]
    assert marks.count("start") == marks.count("end") == counts["succeeded"]
    assert counts["cancelled"] == 20_000 - counts["succeeded"] > 0
