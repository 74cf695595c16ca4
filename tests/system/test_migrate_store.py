import shutil
import subprocess

import psycopg

from tests.rig import WORKERD, outcomes, until
from tests.system.postgres import sql
from tests.torture import ledger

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


def test_workflows_schedules_alerts_and_large_results_outlast_a_backup_and_the_move(
    site, store_url
):
    tables = ("steps", "signals", "results", "refusals", "schedules", "alerts", "messages")
    site.base |= {
        "notify": {"mail": ["root"], "sendmail": "/bin/false", "gather": "10ms"},
        "queues": {"shared": {"per_tenant": {"rate": "1/h"}}},
    }
    code = "import workerd, os; job = workerd.current_job(); pid = job.step('pid', os.getpid)"
    id = site.start().submit("evaluate", f"{code}; result = [pid, *map(job.wait_for, 'ab')]")
    pid = site.wait(id, "waiting")["pid"]
    site.cli("signal", id, "b", "2")
    large = site.run("evaluate", "result = 'é' * 400_000")["id"]
    site.run("echo", queue="shared", tenant="ann")
    limited = site.submit("echo", queue="shared", tenant="ann")
    site.refusal({"id": large, "task": "boom"})
    site.run("boom")
    site.cli("schedules", "put", "yearly", "--task", "echo", "--cron", "@yearly")
    until(lambda: all(ledger.rows(site, f"SELECT 1 FROM {table}") for table in tables))
    site.wait(id, "waiting")
    site.cli("backup", site.folder / "copy.db")
    site.stop()
    for file in site.state.glob("jobs.db*"):
        file.unlink()
    shutil.copy(site.folder / "copy.db", site.state / "jobs.db")
    before = {table: set(ledger.rows(site, f"SELECT * FROM {table}")) for table in tables}
    assert all(before.values())

    site.configure(store=store_url).cli("migrate-store")
    assert {table: set(sql(store_url, f"TABLE workerd.{table}")) for table in tables} == before
    site.start().cli("signal", id, "a", "1")
    assert site.wait(id)["result"] == [pid, 1, 2]
    assert site.show(large)["result"] == "é" * 400_000
    assert site.run("echo", queue="shared", tenant="bob")["state"] == "succeeded"
    assert site.show(limited)["state"] == "queued"
    assert site.wait(site.cli("schedules", "run", "yearly").stdout.strip())["state"] == "succeeded"


def test_a_store_that_has_jobs_is_not_overwritten(site, hosts, store_url):
    theirs = hosts("other").start().run("echo")["id"]
    site.start().run("echo")
    site.stop()
    refusal = site.configure(store=store_url).cli("migrate-store", status=1)
    assert "already has jobs" in refusal.stderr
    assert (site.state / "jobs.db").exists() and site.show(theirs)["host"] == "other"
