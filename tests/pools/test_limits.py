"""A pool's `memory_limit`, `nice` and `umask`."""

import os
import sys

from tests.rig import alive, outcomes, until

MB = 1 << 20
# Each child stays well below the limit.
SPREAD = """
import os, time
for _ in range(4):
    if not os.fork():
        os.setsid()
        with open("pids", "a") as file: print(os.getpid(), file=file)
        held = b"x" * (40 << 20)
        break
time.sleep(600)
"""
SHARE = """
held = b"x" * (50 << 20)
children = []
for _ in range(5):
    if not (pid := os.fork()):
        time.sleep(0.5)
        os._exit(0)
    children.append(pid)
for pid in children: os.waitpid(pid, 0)
"""
HOLD = "import time; held = b'x' * (70 << 20); time.sleep(600)"
CATALOG = {
    "workers": 1,
    "pool": {"memory_limit": "150MB", "nice": 3, "umask": "077"},
    "tasks": {
        "spread": {"command": [sys.executable, "-c", SPREAD], "retries": 1, "backoff": 0},
        "big": {"command": [sys.executable, "-c", HOLD]},
        "shell": {"command": ["sh", "-c", "umask; nice"]},
        "nap": {"concurrency": 10},
    },
}


def test_job_whose_processes_together_pass_the_limit_fails_with_that_reason(shared):
    job = shared.run("spread")
    assert outcomes(job) == ["failed", "failed"]
    assert job["error"]["kind"] == "memory"
    assert "over 150 MB of memory" in job["error"]["message"]
    assert not any(alive(pid) for pid in shared.lines("pids"))
    assert shared.metric("workerd_worker_restarts_total", reason="memory_limit") >= 2


def test_python_job_fails_alone_and_those_behind_it_run(shared):
    hog = shared.submit("evaluate", "held = b'x' * (170 << 20); time.sleep(600)")
    behind = [shared.submit("echo", number) for number in range(3)]
    assert shared.wait(hog)["error"]["kind"] == "memory"
    assert [outcomes(shared.wait(id)) for id in behind] == [["succeeded"]] * 3


def test_of_async_jobs_only_the_one_at_fault_fails(shared):
    hog = "import time; held = b'x' * (170 << 20); time.sleep(600)"
    shared.drop(
        [
            {"id": "calm", "task": "nap", "args": {"seconds": 0.5}},
            {"id": "hog", "task": "nap", "args": {"code": hog}},
        ]
    )
    assert shared.wait("hog")["error"]["kind"] == "memory"
    assert shared.wait("calm")["state"] == "succeeded"


def test_memory_that_forks_share_counts_once(shared):
    assert shared.run("evaluate", SHARE)["state"] == "succeeded"


def test_memory_figures_include_a_command(shared):
    id = shared.submit("big")
    until(lambda: any(each["memory"] > 70 * MB for each in shared.status()["workers"]))
    assert shared.metric("workerd_pool_memory_bytes", pool="default") > 70 * MB
    shared.ask("cancel", ids=[id])
    assert shared.wait(id)["state"] == "cancelled"


def test_jobs_start_with_the_pools_umask_and_niceness(shared):
    niceness = min(os.nice(0) + 3, 19)
    assert shared.run("shell")["result"].split() == ["0077", str(niceness)]
    for _ in range(2):
        assert shared.run("evaluate", "result = os.umask(0), os.nice(0)")["result"] == [
            0o077,
            niceness,
        ]


def test_check_says_so_if_the_import_alone_passes_the_limit(site):
    with open(site.folder / "tasks.py", "a") as module:
        module.write("HELD = b'x' * (80 << 20); time.sleep(600)\n")
    site.configure(pool={"memory_limit": "60MB"})
    assert "a worker with no job took over 60 MB" in site.cli("check", status=1).stderr
