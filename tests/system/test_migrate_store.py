import shutil
import subprocess

import psycopg

from tests.rig import WORKERD, outcomes, until
from tests.system.postgres import sql

QUEUES = {"later": {}}


def test_everything_moves_and_goes_on_even_after_an_interruption(site, store_url):
    site.start(queues=QUEUES, schedules={"daily": {"task": "echo", "cron": "@daily"}})
    site.cli("pause", "later")
    printed = site.run("evaluate", ["print('a\\0b'); result = 2**64"])["id"]
    failed, running = site.run("boom")["id"], site.submit("hold", lock="k")
    site.wait(running, "running")
    behind = site.submit("echo", ["x" * 5000], lock="k", reply=True)
    delayed = site.submit("echo", delay="1h", after=printed)
    site.drop([{"task": "echo", "args": [n], "queue": "later"} for n in range(12_000)])
    site.wait_for_count(12_000, "queued")
    before = [site.show(id) for id in (printed, failed)]
    site.configure(store=store_url, queues=QUEUES)
    assert "stop it first" in site.cli("migrate-store", status=1).stderr
    site.kill(everything=True)
    assert "workerd migrate-store" in site.cli("run", status=1).stderr

    assert site.counts()["queued"] == 0  # which makes the schema
    with psycopg.connect(store_url) as obstacle:
        obstacle.execute("LOCK workerd.counts")
        with subprocess.Popen([*WORKERD, "migrate-store", "-c", site.catalog]) as first:
            until(lambda: sql(store_url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
            first.kill()
    assert sql(store_url, "TABLE workerd.jobs") == []
    assert site.json("migrate-store")["moved"] == 12_005
    # As if it had died between its commit and the rename.
    shutil.copy(site.state / "jobs.db.migrated", site.state / "jobs.db")
    site.cli("migrate-store")
    assert "already" in site.cli("migrate-store").stdout

    assert [site.show(id) for id in (printed, failed)] == before
    assert site.output(printed) == "a\0b\n"
    assert sql(store_url, "SELECT name FROM workerd.schedules") == [("daily",)]
    site.release()
    site.start()
    assert site.reply(behind)["result"] == "x" * 5000
    assert outcomes(site.show(running)) == ["interrupted", "succeeded"]
    assert (site.show(delayed)["state"], site.counts()["queued"]) == ("scheduled", 12_000)
    site.cli("resume", "later")
    site.wait_for_count(12_003)


def test_a_waiting_workflow_moves_with_its_steps_and_signals(site, store_url):
    code = "import workerd, os; job = workerd.current_job(); pid = job.step('pid', os.getpid)"
    id = site.start().submit("evaluate", f"{code}; result = [pid, *map(job.wait_for, 'ab')]")
    pid = site.wait(id, "waiting")["pid"]
    site.cli("signal", id, "b", "2")
    site.stop()
    site.configure(store=store_url).cli("migrate-store")
    site.start().cli("signal", id, "a", "1")
    assert site.wait(id)["result"] == [pid, 1, 2]


def test_a_store_that_has_jobs_is_not_overwritten(site, hosts, store_url):
    theirs = hosts("other").start().run("echo")["id"]
    site.start().run("echo")
    site.stop()
    refusal = site.configure(store=store_url).cli("migrate-store", status=1)
    assert "already has jobs" in refusal.stderr
    assert (site.state / "jobs.db").exists() and site.show(theirs)["host"] == "other"
