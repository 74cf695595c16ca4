"""Verbs by SQL and from other users, and run-time schedules on several hosts."""

from datetime import datetime
from itertools import pairwise

import psycopg
import pytest

import workerd
from tests.rig import until
from tests.system.postgres import PASSWORD, sql
from workerd.store.queries.reader import Filter

BEAT = {"task": "echo", "every": "100ms", "overlap": "allow", "missed": "run_all"}


def connect_as(role, postgres, store_url):
    sql(store_url, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    sql(store_url, f"GRANT USAGE ON SCHEMA workerd TO {role}")
    sql(store_url, f"GRANT EXECUTE ON FUNCTION workerd.enqueue, workerd.job_record TO {role}")
    return psycopg.connect(postgres.url(store_url.rpartition("/")[2], role), autocommit=True)


def test_a_role_controls_its_own_jobs_in_its_transactions(hosts, postgres, store_url):
    site = hosts("a").start()
    with (
        connect_as("till", postgres, store_url) as till,
        connect_as("blog", postgres, store_url) as blog,
        psycopg.connect(store_url, autocommit=True) as owner,
    ):
        mine, other = workerd.Client(connection=till), workerd.Client(connection=blog)
        job = mine.submit("flaky", [1], id="a", delay="1h")
        mine.schedules.put("daily", task="echo", cron="@yearly").result(30)
        with till.transaction(force_rollback=True):
            job.cancel()
        for refused in (
            other.handle("a").cancel(),
            other.submit("echo", id="a", replace=True),
            other.schedules.delete("daily"),
        ):
            with pytest.raises(workerd.JobFailed, match="belongs to another submitter"):
                refused.result(30)
        job.signal("go").result(30)
        assert site.show("a")["state"] == "scheduled"
        assert mine.submit("flaky", [1], id="a", replace=True).wait(30)["state"] == "failed"
        job.retry()
        assert job.result(30) == "at last"
        workerd.Client(connection=owner).schedules.delete("daily").result(30)


def test_a_role_gets_anothers_results_only_if_it_may_read_every_record(hosts, postgres, store_url):
    site = hosts("a").start()
    read_results = "result = workerd.current_job().results"
    with connect_as("kiosk", postgres, store_url) as kiosk:
        client = workerd.Client(connection=kiosk)

        def follower_of(id):
            return site.wait(client.submit("evaluate", [read_results], after=id).id)

        site.run("echo", 1, id="theirs")
        client.submit("echo", [2], id="own")
        assert follower_of("theirs")["result"] == {"theirs": 1}
        sql(store_url, "REVOKE EXECUTE ON FUNCTION workerd.job_record FROM kiosk")
        assert "belongs to another submitter" in follower_of("theirs")["error"]["message"]
        assert follower_of("own")["result"] == {"own": 2}


def test_hosts_tick_a_run_time_schedule_once_and_outlive_the_one_that_took_it(hosts):
    first, second = hosts("a").start(), hosts("b").start()

    def made(name):
        with second.reader() as reader:
            return [job for job in reader.page(Filter(), 10_000)[0] if job.source == name]

    schedules = workerd.Client(first.spool).schedules
    schedules.put("once", **BEAT)
    schedules.put("each", **BEAT, each_host=True).result(30)
    until(lambda: {job.host for job in made("each") if job.finished_at} == {"a", "b"})
    first.stop()
    before = len(made("once"))
    until(lambda: len(made("once")) > before + 5)
    ticks = sorted(datetime.fromisoformat(job.id[5:]).timestamp() for job in made("once"))
    assert {round(later - earlier, 3) for earlier, later in pairwise(ticks)} == {0.1}
    assert all(job.id.endswith(f"@{job.host}") for job in made("each") if job.finished_at)
