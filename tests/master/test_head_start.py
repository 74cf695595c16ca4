"""A lone job starts before its commit. An outside write lock holds that commit back here."""

import contextlib

import apsw

from tests.rig import until


@contextlib.contextmanager
def commits_held_back(site):
    site.run("echo")
    until(lambda: not any((site.spool / ".claimed").glob("*.json")))
    with contextlib.closing(apsw.Connection(str(site.state / "jobs.db"))) as outsider:
        outsider.set_busy_timeout(10_000)
        outsider.execute("BEGIN IMMEDIATE")
        yield


MARK_OWN_ID = {"task": "evaluate", "args": "mark(workerd.current_job().id)"}


def test_job_that_ran_before_a_failed_commit_is_stored_once_and_not_run_again(site):
    site.start()
    with commits_held_back(site):
        site.drop(MARK_OWN_ID)
        until(lambda: site.get("/healthz")[0] == 503)
    site.wait_for_count(2)
    [id] = site.lines()
    assert site.show(id)["attempts"] == 1
    assert sum(site.counts().values()) == 2


def test_job_keeps_its_id_when_the_daemon_dies_before_its_commit(site):
    site.start()
    with commits_held_back(site):
        site.drop(MARK_OWN_ID)
        until(lambda: site.get("/healthz")[0] == 503)
        site.kill(everything=True)
    site.start()
    site.wait_for_count(2)
    [id] = set(site.lines())
    assert site.show(id)["state"] == "succeeded"
    assert sum(site.counts().values()) == 2


def test_job_that_may_not_start_twice_waits_for_its_commit(site):
    site.start(tasks={"evaluate": {"on_crash": "fail"}})
    with commits_held_back(site):
        site.drop(MARK_OWN_ID)
        until(lambda: site.get("/healthz")[0] == 503)
        assert site.lines() == []
    site.wait_for_count(2)
    assert len(site.lines()) == 1
