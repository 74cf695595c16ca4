"""Hosts that freeze, and a database that goes away. `cluster_trial.py` has kills and partitions."""

import json
import signal
import subprocess
import sys
import time
from contextlib import closing

import psycopg
import pytest

from tests.rig import alive, outcomes, until
from tests.system.postgres import PASSWORD, PgBouncer, PostgresServer, sql
from tests.web.rig import Api, problem
from workerd.core.catalog import Catalog
from workerd.linux.processes import signal_tree
from workerd.store.cluster.heartbeat_connection import LABEL

HOLD_THE_LOCK = """
import os, signal, sys
from workerd.store.db.postgres.database import Postgres
db = Postgres(sys.argv[1], write=True)
with db.writing():
    db.insert("queues", ("name", "paused"), [("default", 1)] + [(str(n), 1) for n in range(50)])
    print(flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.timeout(300)
def test_three_hosts_share_100_000_jobs_through_kills_a_partition_and_a_restart(tmp_path):
    private = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    trial = [sys.executable, "-m", "tests.system.cluster_trial", tmp_path]
    done = subprocess.run([*private, *trial], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    figures = json.loads(done.stdout)
    assert figures["succeeded"] >= 100_000
    assert max(figures["seconds_to_move"].values()) < 15


def test_a_frozen_host_loses_its_jobs_and_what_it_says_later_is_refused(hosts):
    frozen = hosts("frozen").start(workers=3)
    counting = frozen.submit("count_up", [100_000, 0.01])
    ending, staying = frozen.submit("hold", ["ending"]), frozen.submit("hold", ["stays", "never"])
    pids = [frozen.wait(id, "running")["pid"] for id in (counting, ending, staying)]
    until(lambda: frozen.show(counting)["progress"])
    other = hosts("other").start(workers=3)
    signal_tree(frozen.process.pid, signal.SIGSTOP)
    # The worst moment to freeze is in the midst of a renewal.
    with closing(psycopg.connect(other.base["store"], application_name=LABEL)) as renewal:
        renewal.execute("UPDATE workerd.leases SET writer = '' WHERE report ~ 'host.:.frozen'")
        for id in (counting, ending, staying):
            until(lambda id=id: other.show(id)["host"] == "other", what="the job to move")
    assert [host["state"] for host in other.json("status")["hosts"]] == ["down", "ready"]
    other.cli("cancel", counting)
    other.wait(counting)
    query = "SELECT saved, progress FROM workerd.jobs WHERE id = %s"
    checkpoint = sql(other.base["store"], query, counting)

    frozen.release()
    signal_tree(frozen.process.pid, signal.SIGCONT)
    until(lambda: not alive(pids[0]) and not alive(pids[2]), what="its own copies to end")
    other.drop([{"task": "hold", "args": [f"n{n}"]} for n in range(2)])
    until(lambda: any(line.startswith("end n") for line in frozen.lines()), what="it to rejoin")
    assert sql(other.base["store"], query, counting) == checkpoint
    job = other.show(ending)
    assert (job["host"], outcomes(job)) == ("other", ["interrupted", "running"])


def test_when_only_the_master_is_stopped_its_jobs_end_before_they_move(hosts):
    stopped = hosts("stopped", queues={"own": {}}).start(workers=3)
    moves, stays = stopped.submit("hold", ["moves"]), stopped.submit("hold", ["stays"], queue="own")
    pids = [stopped.wait(id, "running")["pid"] for id in (moves, stays)]
    stopped.ask("reload")  # they now run under an old template
    other = hosts("other", queues={"own": {}}).start(pool={"queues": ["default"]})
    stopped.process.send_signal(signal.SIGSTOP)
    healthy = other.submit("hold", ["healthy"], id="healthy")
    until(lambda: "start moves" in other.lines(), what="the job to move")
    assert not any(map(alive, pids))

    stopped.process.send_signal(signal.SIGCONT)
    stopped.release(), other.release()
    assert outcomes(other.wait(healthy)) == ["succeeded"]
    for id in (moves, stays):
        assert outcomes(other.wait(id)) == ["interrupted", "succeeded"]
    assert stopped.metric("workerd_worker_restarts_total", reason="crash") <= 3  # the idle ones


def test_a_process_that_freezes_with_the_lock_is_thrown_out(hosts, store_url):
    site = hosts("a").start()
    argv = [sys.executable, "-c", HOLD_THE_LOCK, store_url]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as holder:
        try:
            holder.stdout.readline()
            assert site.run("echo", [1])["result"] == 1
        finally:
            holder.send_signal(signal.SIGCONT)
    assert holder.returncode == 1


@pytest.fixture
def own_server():
    with closing(PostgresServer()) as server:
        yield server


def test_a_daemon_starts_while_the_database_is_down_and_its_files_wait(site, own_server):
    site.base["store"] = own_server.new_database()
    own_server.stop()
    id = site.start().submit("echo", [1], reply=True)
    until(lambda: site.get("/healthz")[0] == 503)
    assert "Connection refused" in site.cli("status", status=1).stdout
    own_server.start()
    assert site.reply(id)["result"] == 1
    until(lambda: site.get("/healthz")[0] == 200)


def test_http_gives_503_while_the_database_is_down_and_recovers(site, own_server):
    api = Api(site).start(workers=1, store=own_server.new_database())
    assert api.get("/jobs").status == 200
    own_server.stop()
    refusal = problem(api.post("/jobs", {"task": "echo", "id": "refused"}), 503)
    assert "the store cannot be written" in refusal
    assert PASSWORD not in refusal + problem(api.get("/jobs"), 503)
    own_server.start()
    until(lambda: api.post("/jobs", {"task": "echo"}).status == 202)
    assert api.get("/jobs/refused").status == 404


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_a_restart_of_the_database_loses_no_outcome_and_reruns_nothing(site, own_server, pooled):
    with closing(PgBouncer(own_server)) as pooler:
        site.base["store"] = (pooler if pooled else own_server).new_database()
        site.start()
        ends, lasts = site.submit("hold", ["ends"]), site.submit("hold", ["lasts", "later"])
        site.wait(ends, "running"), site.wait(lasts, "running")
        own_server.stop(signal.SIGQUIT)
        site.release()
        dropped = site.submit("mark", ["dropped"])
        until(lambda: "end ends" in site.lines() and site.get("/healthz")[0] == 503)
        own_server.start()
        until(lambda: "dropped" in site.lines())
        site.release("later")
        assert [outcomes(site.wait(id)) for id in (ends, lasts, dropped)] == [["succeeded"]] * 3
        assert len(site.lines()) == 5
        until(lambda: site.get("/healthz")[0] == 200)


def test_after_an_outage_longer_than_a_lease_kept_outcomes_still_count(hosts, own_server):
    url = own_server.new_database()
    site, other = hosts("a", store=url).start(), hosts("b", store=url)
    ends, lasts = site.submit("hold", ["ends"]), site.submit("hold", ["lasts", "never"])
    site.wait(ends, "running")
    pid = site.wait(lasts, "running")["pid"]
    other.start()
    own_server.stop()
    expiry = time.monotonic() + Catalog().lease
    site.release()
    until(lambda: not alive(pid) and time.monotonic() > expiry, what="the lease to end")
    own_server.start()
    assert outcomes(site.wait(ends)) == ["succeeded"]
    until(lambda: outcomes(site.show(lasts)) == ["interrupted", "running"])
    assert "lost touch with the store" in site.show(lasts)["history"][0]["error"]["message"]
