"""Several daemons as one service, while nothing fails."""

import glob
import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from tests.rig import WORKERD, moment, tree, until
from tests.system.postgres import PASSWORD, PgBouncer, PostgresServer, sql
from workerd.store.db import schema

QUEUES = {"near": {}, "far": {}}


@pytest.fixture(params=["direct", "pgbouncer"])
def url(request, postgres, store_url):
    if request.param == "direct":
        yield store_url
    else:
        with closing(PgBouncer(postgres)) as pooler:
            yield pooler.url(store_url.rpartition("/")[2])


def near_and_far(hosts, **base):
    return [hosts(name, queues=QUEUES, **base).start(pool={"queues": [name]}) for name in QUEUES]


def test_a_job_is_seen_and_controlled_from_a_host_that_does_not_run_it(hosts, url):
    near, far = near_and_far(hosts, store=url)
    id = near.submit("evaluate", ["print('hello')"], queue="far", reply=True)
    assert (near.reply(id)["host"], near.cli("logs", id).stdout) == ("far", "hello\n")
    assert not list(far.replies.iterdir())

    held = near.submit("hold", queue="far")
    near.wait(held, "running")
    until(lambda: held in near.cli("status").stdout)
    assert [(each["host"], each["state"]) for each in near.json("status")["hosts"]] == [
        ("far", "ready"),
        ("near", "ready"),
    ]
    near.cli("cancel", held)
    assert near.ask("wait", id=held, seconds=30) is True
    assert near.show(held)["state"] == "cancelled"
    far.release()
    near.cli("retry", held)
    assert near.wait(held, "succeeded")["host"] == "far"


def test_slots_locks_and_rates_hold_across_hosts_that_share_a_name(hosts, url):
    queues = {"narrow": {"slots": 2}, "paced": {"rate": "20/s"}}
    sites = [hosts("same", store=url, queues=queues).start(workers=3) for _ in range(2)]
    timed = "result = [time.time(), time.sleep(0.03) or time.time(), os.getcwd()]"
    kinds = {"narrow": {"queue": "narrow"}, "locked": {"lock": "k"}, "paced": {"queue": "paced"}}
    for number, site in enumerate(sites):
        site.drop(
            [
                {"id": f"{kind}-{number}-{n}", "task": "evaluate", "args": [timed], **fields}
                for kind, fields in kinds.items()
                for n in range(15)
            ]
        )
    sites[0].wait_for_count(90)
    jobs = sites[0].json("jobs", "--limit", 100)
    assert len({job["result"][2] for job in jobs}) == 2
    runs = {kind: sorted(j["result"] for j in jobs if j["id"].startswith(kind)) for kind in kinds}
    assert all(first[1] <= second[0] for first, second in pairwise(runs["locked"]))
    for start, _, _ in runs["narrow"]:
        assert sum(began <= start < ended for began, ended, _ in runs["narrow"]) <= 2
    first = min(moment(job["created_at"]) for job in jobs)
    assert runs["paced"][-1][0] - first >= 29 / 20 - 0.01


def test_two_hosts_share_a_tenants_slots(hosts):
    queues = {"default": {"per_tenant": {"slots": 3}}}
    sites = [hosts(name, queues=queues).start(workers=2) for name in "ab"]
    for site in sites:
        site.drop([{"task": "hold", "args": str(n), "tenant": "shop"} for n in range(10)])
    until(lambda: sum(len(site.lines()) for site in sites) == 3)
    sites[0].wait_for_count(17, "queued")
    assert sites[0].run("echo", tenant="other")["state"] == "succeeded"
    assert sorted(len(site.lines()) for site in sites) == [1, 2]
    for site in sites:
        site.release()
    sites[0].wait_for_count(21)


def test_two_hosts_share_a_tenants_rate(hosts):
    queues = {"default": {"per_tenant": {"rate": "20/s"}}}
    sites = [hosts(name, queues=queues).start(workers=1) for name in "ab"]
    for site in sites:
        site.drop([{"task": "evaluate", "args": "time.sleep(0.06)", "tenant": "shop"}] * 20)
    sites[0].wait_for_count(40)
    jobs = sites[0].json("jobs", "--limit", 100)
    assert {job["host"] for job in jobs} == {"a", "b"}
    first = min(moment(job["created_at"]) for job in jobs)
    for number, start in enumerate(sorted(moment(job["started_at"]) for job in jobs)):
        assert start - first >= number / 20 - 0.01


def test_a_pause_with_no_local_daemon_holds_for_every_host(hosts):
    runner, desk = hosts("runner").start(), hosts("desk").configure()
    desk.cli("pause", "default")
    id = runner.submit("echo", [1], unique="u")
    assert "paused" in runner.wait(id, "queued")["waiting_for"]
    desk.cli("resume", "default")
    assert desk.wait(id)["host"] == "runner"


def test_a_job_says_that_no_host_serves_its_queue_in_its_pool(hosts):
    pools = {"side": {"size": 1, "queues": ["mail"]}}
    a = hosts("a", queues={"mail": {}}).start({"mark": {"pool": "side"}}, pools=pools)
    unserved = a.wait(a.submit("mark", ["x"]), "queued")
    assert 'serves the queue "default"; none is up' in unserved["waiting_for"]
    assert a.run("mark", ["y"], queue="mail")["state"] == "succeeded"


def test_a_pinned_task_waits_for_its_host_and_holds_nothing_up(hosts):
    tasks = {"mark": {"hosts": ["b"]}}
    a = hosts("a").start(tasks)
    pinned = a.submit("mark", ["x"])
    assert a.run("echo", [1])["state"] == "succeeded"
    assert 'a host that runs the task "mark"' in a.show(pinned)["waiting_for"]
    hosts("b").start(tasks)
    assert a.wait(pinned)["host"] == "b"


def test_in_a_rolling_deploy_an_old_host_keeps_to_what_only_the_new_one_knows(hosts):
    old = hosts("old").start({"many": {"builtin": "multi"}})
    tasks = {
        "fresh": {"call": "tasks:echo"},
        "fixed": {"command": ["echo", "--key=hunter2", "{word}"], "args": {"token": "hunter2"}},
        "fragile": {"call": "tasks:boom", "on_failure": "fresh"},
        "many": {"builtin": "multi"},
    }
    new = hosts("new").start(tasks, queues={"single": {"slots": 1}}, pool={"queues": ["single"]})
    until(lambda: len(sql(old.base["store"], "TABLE workerd.outlines")) == 2)
    assert "hunter2" not in str(sql(old.base["store"], "TABLE workerd.outlines"))
    assert "fixed by the catalog" in old.refusal({"task": "fixed", "args": {"token": 1}})
    assert "as an option" in old.refusal({"task": "fixed", "args": {"word": "-n"}})
    gate = old.submit("hold")
    old.wait(gate, "running")
    parent = old.submit("many", {"fresh": [[1], [2]]}, after=gate)
    failing = old.submit("fragile", after=old.submit("boom"))
    old.wait(failing, "failed")
    new.stop()  # as in the midst of its restart

    old.drop([{"task": "hold", "args": [f"n{n}", "g2"], "queue": "single"} for n in range(2)])
    old.release()
    until(lambda: old.show(parent)["children"] == {"queued": 2})
    until(lambda: "start n0" in old.lines())
    assert old.run("echo")["state"] == "succeeded" and "start n1" not in old.lines()
    new.start(tasks)
    assert [child["result"] for child in old.wait(parent)["result"]] == [1, 2]
    [handler] = [job for job in old.json("jobs") if job["source"] == "on_failure"]
    assert old.wait(handler["id"])["result"]["id"] == failing


def test_idle_hosts_do_not_wake_each_other(hosts, store_url):
    near, _ = near_and_far(hosts)
    near.cli("pause", "near")
    near.submit("echo", queue="near")
    near.run("echo", queue="far")
    news = sql(store_url, "SELECT last_value FROM workerd.news")
    beats = "SELECT min(seen_at) FROM workerd.leases"
    [(since,)] = sql(store_url, beats)
    until(lambda: sql(store_url, beats)[0][0] > since + 2.5)
    assert sql(store_url, "SELECT last_value FROM workerd.news") == news


def test_hosts_that_start_at_once_make_the_schema_once(hosts, url):
    sites = [hosts(f"h{number}", store=url).configure(workers=1) for number in range(4)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda site: site.start(), sites))
    assert sites[0].run("echo", [1])["result"] == 1
    assert all(" error " not in site.log() for site in sites)


@pytest.mark.parametrize("shift", [-3600, 3600])
def test_a_host_whose_clock_differs_from_the_databases_keeps_delays_and_its_lease(site, shift):
    [library] = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")
    with closing(PostgresServer(env={"LD_PRELOAD": library, "FAKETIME": f"{shift:+}"})) as server:
        site.start(store=server.new_database())
        sent = time.time()
        job = site.run("evaluate", ["result = time.time()"], delay=1, expires_in=60)
        assert job["result"] > sent + 0.9
        assert abs(moment(job["started_at"]) - shift - job["result"]) < 5
        assert [host["state"] for host in site.json("status")["hosts"]] == ["ready"]


def test_a_copied_spool_is_found_out(hosts):
    first, second = hosts("first").start(), hosts("second")
    first.run("echo")
    shutil.copytree(first.spool, second.spool)
    second.start()
    assert first.process.wait(30) == 1
    assert "a copy of the spool" in first.log()


def test_the_password_shows_nowhere(hosts, store_url):
    site = hosts("a").start(env={"PGPASSWORD": PASSWORD}, log={"level": "debug"})
    seen = site.run("evaluate", ["result = dict(os.environ)"])["result"]
    titles = [Path(f"/proc/{pid}/cmdline").read_text() for pid in tree(site.process.pid)]
    shown = [seen, titles, site.json("status"), site.get("/metrics"), site.log()]
    assert PASSWORD not in json.dumps(shown)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (PASSWORD, "wrong-pw", "password authentication failed"),
        ("/test", "/absent", "does not exist"),
        (PASSWORD, "wrong@-pw", "%40"),
        (PASSWORD, "wrong/-pw", "%2F"),
        (PASSWORD, "wrong%-pw", "%25"),
    ],
)
def test_a_wrong_url_stops_the_start_and_is_not_repeated(hosts, store_url, old, new, message):
    site = hosts("a", store=store_url.replace(old, new)).configure()
    done = subprocess.run([*WORKERD, "run", "-c", site.catalog], capture_output=True, text=True)
    assert done.returncode and message in done.stderr
    assert "-pw" not in done.stderr and "Traceback" not in done.stderr


def test_a_newer_format_is_left_untouched(hosts, store_url):
    site = hosts("a").start()
    sql(store_url, "UPDATE workerd.format SET version = 99")
    dropped = site.submit("echo")
    until(lambda: "newer workerd" in site.get("/healthz")[1])
    assert sql(store_url, "SELECT id FROM workerd.jobs") == []
    sql(store_url, "UPDATE workerd.format SET version = %s", schema.VERSION)
    assert site.wait(dropped)["state"] == "succeeded"
