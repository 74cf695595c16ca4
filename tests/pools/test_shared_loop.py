"""Async jobs of several tasks in one event loop."""

import os
import signal

import pytest

from tests.rig import alive, outcomes, until

APP = """
import asyncio, os, sys, workerd

def mark(text):
    with open("ledger", "a") as ledger:
        ledger.write(f"{text}\\n")

async def wait():
    mark(workerd.current_job().task)
    while not os.path.exists("gate"):
        await asyncio.sleep(0.01)
    return os.environ.get("REGION")

async def count(in_thread):
    job = workerd.current_job()
    mark(job.id)
    while not os.path.exists("gate"):
        if in_thread:
            await asyncio.to_thread(job.checkpoint, 1)
        else:
            job.checkpoint(1)
            await asyncio.sleep(0.005)

async def convert():
    script = "trap '' TERM; echo $$ >> ledger; exec sleep 600"
    await (await asyncio.create_subprocess_exec("sh", "-c", script)).wait()

async def give_up():
    async def part():
        sys.exit(4)
    await asyncio.gather(part())
"""


def start(site, workers=1, **tasks):
    (site.folder / "app.py").write_text(APP)
    names = ("wait", "count", "convert", "give_up")
    usual = {name: {"call": f"app:{name}", "concurrency": 50} for name in names}
    changed = {name: {**usual.get(name, usual["wait"]), **task} for name, task in tasks.items()}
    return site.start({**usual, **changed, "nap": {"concurrency": 50}}, workers=workers)


def begin(site, *tasks, args=None):
    """The ids of jobs of these tasks, once all have started."""
    before = len(site.lines())
    ids = [site.submit(task, args) for task in tasks]
    until(lambda: len(site.lines()) == before + len(ids))
    return ids


def finish(site, ids):
    site.release()
    return [site.wait(id) for id in ids]


def test_tasks_share_a_worker_each_within_its_own_concurrency(site):
    start(site, two={"concurrency": 2}, three={"concurrency": 3})
    ids = [site.submit(task) for task in ("two", "three", "wait") * 4]
    until(lambda: len(site.lines()) >= 9)
    site.run("echo")
    assert sorted(site.lines()) == ["three"] * 3 + ["two"] * 2 + ["wait"] * 4
    assert len({job["pid"] for job in finish(site, ids)}) == 1


def test_tasks_with_different_environments_share_no_worker(site):
    start(site, north={"env": {"REGION": "north"}}, south={"env": {"REGION": "south"}})
    jobs = finish(site, begin(site, "north", "south", "wait"))
    assert [job["result"] for job in jobs] == ["north", "south", None]


def test_async_and_plain_jobs_keep_no_worker_from_each_other(site):
    ids = begin(start(site), "wait")
    ids += begin(site, "hold")
    assert site.run("nap")["state"] == "succeeded"
    assert all(outcomes(job) == ["succeeded"] for job in finish(site, ids))


def test_a_reload_stalls_no_async_work_behind_a_long_job(site):
    ids = begin(start(site), "wait")
    site.cli("reload")
    quick = site.run("nap")
    [long] = finish(site, ids)
    assert outcomes(quick) == outcomes(long) == ["succeeded"] and quick["pid"] != long["pid"]


@pytest.mark.parametrize("in_thread", [False, True])
def test_cancelling_one_job_spares_neighbours_that_checkpoint(site, in_thread):
    ids = begin(start(site), *["count"] * 6, args=in_thread)
    for id in begin(site, *["wait"] * 8):
        site.ask("cancel", ids=[id])
        assert outcomes(site.wait(id)) == ["cancelled"]
    assert all(outcomes(job) == ["succeeded"] for job in finish(site, ids))


@pytest.mark.parametrize("how", ["timeout", "cancelled"])
def test_a_job_that_is_cut_off_takes_its_subprocesses_and_no_neighbour(site, how):
    ids = begin(start(site, convert={"timeout": 2 if how == "timeout" else 600}), "wait")
    [id] = begin(site, "convert")
    if how == "cancelled":
        site.ask("cancel", ids=[id])
    assert outcomes(site.wait(id)) == [how] and not alive(site.lines()[-1])
    assert outcomes(*finish(site, ids)) == ["succeeded"]


def test_a_worker_on_uvloop_stays_when_its_jobs_have_ended(site):
    (site.folder / "fast.py").write_text(
        "import asyncio, uvloop\nasyncio.set_event_loop(uvloop.new_event_loop())\n"
        "async def which(): return type(asyncio.get_running_loop()).__module__"
    )
    start(site, which={"call": "fast:which"})
    jobs = [site.run("which") for _ in range(3)]
    assert {(job["result"], job["pid"]) for job in jobs} == {("uvloop", jobs[0]["pid"])}


def test_an_exit_in_a_subtask_fails_only_its_job(site):
    ids = begin(start(site), "wait")
    assert site.run("give_up")["error"]["message"] == "SystemExit: 4"
    assert outcomes(*finish(site, ids)) == ["succeeded"]


def test_jobs_whose_worker_dies_run_together_once_more_and_then_alone(site):
    ids = begin(start(site), *["wait"] * 4)
    os.kill(*site.workers(runs="async"), signal.SIGKILL)
    until(lambda: len(site.lines()) == 8)
    os.kill(*site.workers(runs="async"), signal.SIGKILL)
    until(lambda: site.workers(runs="plain", state="busy"))
    for job in finish(site, ids):
        assert outcomes(job) == ["interrupted", "interrupted", "succeeded"]
