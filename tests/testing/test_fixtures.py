"""The pytest plugin, in an app's own test run."""

import subprocess
import sys

CATALOG = """
spool: production/spool
state: production/state
store: postgresql:///production?host=SOCKETS
operators: only-in-production
notify: {mail: [ops], sendmail: sendmail, gather: 1ms}
discover: [shop]
pools:
  other: {worker: [sh, worker.sh]}
tasks:
  shout: {command: [echo, "{word}"]}
  add: {retries: 1, backoff: 0, mail: [developers]}
  foreign: {call: answer, pool: other}
schedules:
  often: {task: tick, every: 1s}
"""
WORKER = """
read hello <&3; echo ready 1 {} >&3
while read verb number job <&3; do echo result $number 42 >&3; done
"""
SHOP = """
import os
import workerd

RATE = 1

@workerd.task
def add(a, b):
    workerd.current_job().progress(1, 1)
    return (a + b) * RATE

@workerd.task
async def pid():
    return os.getpid()

@workerd.task
def parent():
    return add.submit(2, 3).id

@workerd.task
def tick():
    open("ticked", "w")
"""
TESTS = """
import asyncio, os
import pytest, shop, workerd

@pytest.fixture(params=["workerd_inline", "workerd_daemon"])
def jobs(request):
    return request.getfixturevalue(request.param)

def test_either(jobs):
    first = shop.add.using(reply=True, tenant=7).submit(1, 2)
    assert first.result(30) == 3
    assert first.record()["progress"]["done"] == 1
    assert first.record()["tenant"] == "7"
    workerd.Client("/nowhere").submit("shout", {"word": "hi"}, after=first)
    assert jobs.results() == [3, "hi\\n"]
    assert jobs.submitted[0]["args"] == {"a": 1, "b": 2}

    with pytest.raises(workerd.WorkerdError, match="reply=True"):
        shop.add.submit(1, "x").result()
    workerd.Client().submit("nope")
    assert [each["error"]["kind"] for each in jobs.wait_all()[2:]] == ["exception", "rejected"]
    with pytest.raises(workerd.JobFailed, match="TypeError"):
        jobs.results()

def test_inline_sees_patches_and_runs_nested_jobs(workerd_inline, monkeypatch):
    monkeypatch.setattr(shop, "RATE", 10)
    shop.parent.submit()
    assert workerd_inline.results()[1] == 50
    with pytest.raises(RuntimeError):
        workerd.current_job()

def test_inline_runs_an_async_task_from_async_code(workerd_inline):
    async def view():
        shop.pid.submit()
        await shop.pid.asubmit()
    asyncio.run(view())
    assert workerd_inline.results() == [os.getpid()] * 2

def test_daemon_has_real_workers_and_retries_but_no_schedules(workerd_daemon):
    shop.pid.using(delay=1.2).submit()
    shop.add.submit(1, "x")
    ran, failed = workerd_daemon.wait_all()
    assert ran["result"] not in (None, os.getpid())
    assert failed["attempts"] == 2
    assert not os.path.exists("ticked")
    assert workerd.Client().submit("foreign", reply=True).result(30) == 42
"""


def run_pytest(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder}/tmp"]
    command += ["--disable-plugin-autoload", "-p", "workerd.testing"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_an_apps_tests_run_its_jobs_and_leave_production_alone(tmp_path):
    catalog = CATALOG.replace("SOCKETS", str(tmp_path))  # where no server listens
    (tmp_path / "worker.sh").write_text(WORKER)
    (tmp_path / "sendmail").write_text(f"#!/bin/sh\ncat >{tmp_path}/mailed\n")
    (tmp_path / "sendmail").chmod(0o755)
    said = run_pytest(tmp_path, {"workerd.yaml": catalog, "shop.py": SHOP, "test_shop.py": TESTS})
    assert "5 passed in" in said, said
    assert not (tmp_path / "production").exists()
    assert not (tmp_path / "mailed").exists()


def test_both_fixtures_report_a_bad_catalog(tmp_path):
    files = {
        "pytest.ini": "[pytest]\nworkerd_catalog = jobs.yaml",
        "jobs.yaml": "tasks: {a: {call: 'absent:f'}}",
        "test_it.py": "def test_a(workerd_inline): pass\ndef test_b(workerd_daemon): pass",
    }
    said = run_pytest(tmp_path, files)
    errors = [line for line in said.splitlines() if line.startswith("E ")]
    assert sum("jobs.yaml:1: tasks.a: No module named 'absent'" in each for each in errors) == 2, (
        said
    )
