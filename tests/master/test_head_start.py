"""A lone job starts before its commit. Here that commit fails for as long as a test wants."""

import contextlib

from tests.rig import until
from tests.torture import launcher


@contextlib.contextmanager
def lone_job_not_stored(site, *faults, **settings):
    trigger = site.folder / "refuse"
    site.start(prefix=launcher.prefix(f"refuse_new_jobs:{trigger}", *faults), **settings)
    site.run("echo")
    until(lambda: not any((site.spool / ".claimed").glob("*.json")))
    trigger.touch()
    site.drop({"task": "evaluate", "args": "mark(workerd.current_job().id)"})
    until(lambda: site.get("/healthz")[0] == 503)
    yield
    trigger.unlink()


def test_job_that_ran_before_a_failed_commit_is_stored_once_and_not_run_again(site):
    with lone_job_not_stored(site):
        [id] = until(site.lines, what="the job to start before its commit")
        assert site.show(id) is None
    site.wait_for_count(2)
    assert site.lines() == [id]
    assert site.show(id)["attempts"] == 1
    assert sum(site.counts().values()) == 2


def test_job_keeps_its_id_when_the_daemon_dies_before_its_commit(site):
    with lone_job_not_stored(site):
        [id] = until(site.lines, what="the job to start before its commit")
        site.kill(everything=True)
    site.start()
    assert site.wait(id)["state"] == "succeeded"
    assert site.lines() == [id, id]
    assert sum(site.counts().values()) == 2


def assert_waits_for_its_commit(site, *faults, **settings):
    with lone_job_not_stored(site, *faults, **settings):
        assert not site.workers(state="busy")
        assert site.lines() == []
    site.wait_for_count(2)
    assert len(site.lines()) == 1


def test_job_that_may_not_start_twice_waits_for_its_commit(site):
    assert_waits_for_its_commit(site, tasks={"evaluate": {"on_crash": "fail"}})


def test_without_the_head_start_every_job_waits_for_its_commit(site):
    assert_waits_for_its_commit(site, "no_head_start")
