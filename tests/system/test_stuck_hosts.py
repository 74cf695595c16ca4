"""Connections that go silent, writers that hang, and the length of a lease."""

import os
import time
from contextlib import closing

import pytest

from tests.rig import alive, outcomes, until
from tests.system.postgres import PostgresServer, sql
from tests.system.proxy import Proxy

HOLDS_THE_LOCK = """
    SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND client_port = %s
"""
# Imported by the daemon's Python as it starts. A file stands in for a disk that hangs.
HANG_ON_DEMAND = """
import os
from workerd.master.writer.timers import Timers
usual = Timers.before_claim
def hang(step, tx):
    if os.path.exists({fifo!r}):
        with open({fifo!r}) as file:
            file.read()
    usual(step, tx)
Timers.before_claim = hang
"""


@pytest.fixture
def proxy(postgres):
    with closing(Proxy(postgres)) as made:
        yield made


def test_a_connection_that_goes_silent_with_the_lock_is_replaced(hosts, proxy, store_url):
    site = hosts("a", store=proxy.url_for(store_url)).start()
    running = site.submit("hold")
    site.wait(running, "running")
    other = hosts("b").start()

    def silence_the_holder(link, data):
        if sql(store_url, HOLDS_THE_LOCK, link.server_side_port):
            link.silent = True
            proxy.on_request = lambda link, data: None

    proxy.on_request = silence_the_holder
    own = site.submit("echo", [1])
    until(lambda: any(link.silent for link in proxy.links))
    assert other.run("echo", [2], id="other")["result"] == 2
    site.release()
    assert [outcomes(other.wait(id)) for id in (own, running)] == [["succeeded"]] * 2


def test_when_all_its_connections_go_silent_a_host_makes_new_ones(hosts, proxy, store_url):
    site = hosts("a", store=proxy.url_for(store_url)).start()
    desk = hosts("desk").configure()
    running = site.submit("hold")
    desk.wait(running, "running")
    silent = list(proxy.links)
    for link in silent:
        link.silent = True
    site.release()
    assert outcomes(desk.wait(running)) == ["succeeded"]
    left = "SELECT 1 FROM pg_stat_activity WHERE client_port = ANY(%s)"
    ports = [link.server_side_port for link in silent]
    until(lambda: not sql(store_url, left, ports), what="the old backends to end")


def test_a_host_whose_writer_hangs_loses_the_lock_and_its_jobs(hosts, tmp_path):
    fifo = tmp_path / "disk"
    (tmp_path / "sitecustomize.py").write_text(HANG_ON_DEMAND.format(fifo=str(fifo)))
    stuck = hosts("stuck", lease="6s").start(env={"PYTHONPATH": str(tmp_path)})
    id = stuck.submit("hold")
    pid = stuck.wait(id, "running")["pid"]
    other = hosts("other").start()
    os.mkfifo(fifo)
    stuck.submit("echo", [1], id="behind")
    until(lambda: other.show(id)["host"] == "other", what="the job to move")
    assert not alive(pid) and stuck.status()["problems"]["store"]

    with open(fifo, "w"):
        fifo.unlink()
    other.release()
    assert outcomes(other.wait(id)) == ["interrupted", "succeeded"]
    assert other.wait("behind")["result"] == 1
    until(lambda: not stuck.status()["problems"], what="it to rejoin")


def test_each_host_keeps_its_jobs_through_an_outage_for_as_long_as_its_own_lease(hosts):
    with closing(PostgresServer()) as server:
        url = server.new_database()
        patient = hosts("patient", store=url, lease="2m").start(workers=1)
        kept = patient.submit("hold", ["kept"])
        patient.wait(kept, "running")
        hasty = hosts("hasty", store=url, lease="6s").start(workers=1)
        ended = hasty.submit("hold", ["ended"], id="ended")
        pid = hasty.wait(ended, "running")["pid"]
        server.stop()
        past_the_default = time.monotonic() + 11
        until(lambda: not alive(pid) and time.monotonic() > past_the_default)
        server.start()
        patient.release(), hasty.release()
        assert outcomes(patient.wait(kept)) == ["succeeded"]
        assert outcomes(patient.wait(ended)) == ["interrupted", "succeeded"]


def test_a_lease_that_is_too_short_is_refused(site):
    assert "lease: it must be at least 6s" in site.configure(lease=2).cli("check", status=2).stderr
