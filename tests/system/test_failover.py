"""A failover to a replica that lacks the last commits, while the daemon stays up."""

import signal
from contextlib import ExitStack, closing

import pytest

from tests.rig import alive, free_port, outcomes, until
from tests.system.postgres import PostgresServer, Replica, sql
from tests.torture import failovers


class Pair:
    def __init__(self, stack):
        self._stack = stack
        self._primary = stack.enter_context(closing(PostgresServer()))
        self._port = free_port()
        self.url = self._primary.new_database().replace("@", f"@127.0.0.1:{self._port},")

    def lose_commits_from_now(self):
        self._replica = self._stack.enter_context(closing(Replica(self._primary, self._port)))
        self._replica.stop_streaming()

    def fail_over(self):
        self._primary.stop(signal.SIGQUIT)
        self._replica.promote()


@pytest.fixture
def pair():
    with ExitStack() as stack:
        yield Pair(stack)


def test_a_job_whose_outcome_was_lost_runs_again_and_frees_its_slot(site, pair):
    tasks = {"once": {"call": "tasks:hold", "on_crash": "fail"}}
    site.start(tasks, store=pair.url, queues={"single": {"slots": 1}})
    again, once = site.submit("hold", queue="single"), site.submit("once")
    site.wait(again, "running"), site.wait(once, "running")
    pair.lose_commits_from_now()
    site.release()
    site.wait(again), site.wait(once)
    pair.fail_over()
    assert outcomes(site.wait(again)) == ["interrupted", "succeeded"]
    assert "lost in a failover" in site.wait(once)["error"]["message"]
    assert site.run("echo", [1], queue="single")["result"] == 1


def test_a_job_that_was_lost_is_ended_and_no_other_gets_its_numbers(site, pair):
    site.start(store=pair.url).run("echo", [0])
    pair.lose_commits_from_now()
    lost = site.submit("hold", ["lost", "never"], reply=True)
    pid = site.wait(lost, "running")["pid"]
    [(highest,)] = sql(
        pair.url + "?target_session_attrs=read-write", "SELECT last FROM workerd.counter"
    )
    pair.fail_over()
    new = site.submit("echo", ["mine"], reply=True)
    assert site.reply(new)["result"] == "mine"
    until(lambda: not alive(pid), what="the lost job to be ended")
    [(seq,)] = sql(pair.url, "SELECT seq FROM workerd.jobs WHERE id = %s", new)
    assert seq > highest and site.show(lost) is None


def test_a_job_whose_claim_was_lost_never_runs_beside_itself(site, pair):
    site.start(store=pair.url).ask("pause", queue="default", paused=True)
    id = site.submit("hold")
    site.wait(id, "queued")
    pair.lose_commits_from_now()
    site.ask("pause", queue="default", paused=False)
    pid = site.wait(id, "running")["pid"]
    until(site.lines)
    pair.fail_over()
    until(lambda: site.cli("resume", "default", status=None).returncode == 0)
    until(lambda: site.lines() == ["start held"] * 2)
    assert not alive(pid)
    site.release()
    assert outcomes(site.wait(id)) == ["succeeded"]


def test_a_restart_that_was_lost_does_not_look_like_a_second_daemon(site, pair):
    site.start(store=pair.url)
    id = site.submit("hold")
    site.wait(id, "running")
    pair.lose_commits_from_now()
    site.kill(everything=True)
    site.start().release()
    site.wait(id)
    pair.fail_over()
    assert outcomes(site.wait(id)) == ["interrupted", "succeeded"]
    assert site.run("echo", [1])["result"] == 1


def test_failovers_under_load_lose_only_missing_commits(site):
    assert failovers.run(site, 4, seed=1)["jobs"]
