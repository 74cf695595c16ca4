import json

import psycopg
import pytest

from tests.rig import moment, until
from tests.system.postgres import PASSWORD, sql

ENQUEUE = "SELECT workerd.enqueue(%s)"


def enqueue(url, job):
    return sql(url, ENQUEUE, job if isinstance(job, str) else json.dumps(job))[0][0]


def test_a_job_comes_with_its_commit_and_goes_with_its_rollback(hosts, store_url):
    site = hosts("a").start()
    with psycopg.connect(store_url) as app:
        app.execute(ENQUEUE, ['{"task": "mark", "args": ["rolled back"]}'])
        app.rollback()
        [(id,)] = app.execute(ENQUEUE, ['{"task": "mark", "args": ["committed"]}'])
        site.run("mark", ["meanwhile"])  # an open transaction holds nobody up
        assert site.wait(enqueue(store_url, {"task": "echo"}))["state"] == "succeeded"
    assert site.wait(id)["source"] == "sql"
    assert site.lines() == ["meanwhile", "committed"]


def test_an_app_needs_only_the_documented_grants_and_gets_nothing_more(hosts, postgres, store_url):
    site = hosts("a").start()
    sql(store_url, f"CREATE ROLE shop LOGIN PASSWORD '{PASSWORD}'")
    app = postgres.url(store_url.rpartition("/")[2], "shop")
    sql(store_url, "GRANT USAGE ON SCHEMA workerd TO shop")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        enqueue(app, {"task": "echo"})
    sql(store_url, "GRANT EXECUTE ON FUNCTION workerd.enqueue TO shop")
    assert site.wait(enqueue(app, {"task": "echo", "args": [1]}))["result"] == 1
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql(app, "TABLE workerd.jobs")


def test_a_daemon_needs_only_a_schema_of_its_own(hosts, postgres, store_url):
    sql(store_url, f"CREATE ROLE humble LOGIN PASSWORD '{PASSWORD}'")
    sql(store_url, "CREATE SCHEMA workerd AUTHORIZATION humble")
    url = postgres.url(store_url.rpartition("/")[2], "humble")
    site = hosts("a", store=url).start()
    assert site.wait(enqueue(url, {"task": "echo", "args": [1]}))["result"] == 1
    assert not site.status()["problems"]


def test_fields_and_arguments_mean_what_they_do_in_a_file(hosts, store_url):
    site = hosts("a").start()
    value = ["\0", "\\u0000", '"\\\n{,}', "é😀", 2**63 + 1, None, "NULL"]
    job = {"Task": "echo", "args": [value], "ID": 17, "delay": "200ms", "tenant": 5}
    assert [enqueue(store_url, job), enqueue(store_url, job)] == ["17", "17"]
    done = site.wait("17")
    assert (done["result"], done["attempts"], sum(site.counts().values())) == (value, 1, 1)
    assert done["tenant"] == "5"
    assert moment(done["started_at"]) >= moment(done["due_at"]) > moment(done["created_at"]) - 30


def test_a_reply_appears_on_every_host(hosts, store_url):
    sites = [hosts(name).start() for name in "ab"]
    until(lambda: len(sql(store_url, "TABLE workerd.leases")) == 2)
    id = enqueue(store_url, {"task": "echo", "args": [5], "reply": True})
    assert [site.reply(id)["result"] for site in sites] == [5, 5]


def test_a_bad_job_is_a_failed_record_that_never_runs(hosts, store_url):
    site = hosts("a").start(limits={"job": "10KB"})
    for text in ("{", "[]", "null", ""):
        with pytest.raises(psycopg.DataError):
            enqueue(store_url, text)
    bad = {"id": "order-1", "task": "mark", "args": ["x"], "dealy": 1, "reply": True}
    error = site.reply(enqueue(store_url, bad))["error"]
    assert error["kind"] == "rejected" and 'did you mean "delay"' in error["message"]
    assert "send it again" in site.cli("retry", "order-1", status=1).stderr
    large = enqueue(store_url, {"task": "echo", "args": ["x" * 20_000]})
    assert "limits.job" in site.wait(large)["error"]["message"]

    del bad["dealy"]
    site.wait(enqueue(store_url, bad), "succeeded")
    enqueue(store_url, bad | {"args": ["y"]})
    enqueue(store_url, {"task": "echo", "id": "no good"})
    site.wait_for_count(4, "failed")
    assert site.lines() == ["x"] and site.show("order-1")["state"] == "succeeded"
    until(lambda: site.metric("workerd_spool_rejected_total") == 4)
    until(lambda: site.log().count("job rejected") == 4)


def test_a_large_transaction_is_taken_in_order(hosts, store_url):
    site = hosts("a").start(workers=1)
    sql(
        store_url,
        "SELECT workerd.enqueue(json_build_object('task', 'mark', 'args', n)::text) "
        "FROM generate_series(1, 5000) AS n",
    )
    site.wait_for_count(5000)
    order = "SELECT result FROM workerd.jobs ORDER BY seq"
    assert [int(result) for (result,) in sql(store_url, order)] == list(range(1, 5001))


def test_a_job_that_the_database_will_not_store_fails_alone(hosts, store_url):
    site = hosts("a").start()
    sql(store_url, "ALTER TABLE workerd.jobs ADD CHECK (priority <> 7)")
    jobs = [json.dumps({"id": f"n{n}", "task": "echo", "priority": n}) for n in range(20)]
    sql(store_url, "SELECT workerd.enqueue(job) FROM unnest(%s::text[]) AS job", jobs)
    site.wait_for_count(19)
    assert "cannot be stored" in site.wait("n7")["error"]["message"]
    assert not site.status()["problems"]
