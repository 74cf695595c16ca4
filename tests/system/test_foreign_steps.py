"""PHP and Node workers have the steps that Python has."""

from contextlib import closing

import pytest

from tests.rig import Site, outcomes
from tests.steps.rig import listed, retry, signal, waiting
from tests.system.languages import NODE, PHP

APPS = {
    "php": PHP._replace(app="flows.php", worker=["php", "flows.php"]),
    "node": NODE._replace(app="flows.cjs", worker=["node", "flows.cjs"]),
}


@pytest.fixture(scope="module", params=APPS)
def _running(request, tmp_path_factory):
    language = APPS[request.param]
    names = ["order", "pay", "family", "impatient", "swallows", "nested"]
    if request.param == "node":
        names += ["branches", "many", "sameNames", "loops"]
    with closing(language.install(Site(tmp_path_factory.mktemp("app")))) as site:
        tasks = {name: language.task(name) for name in names}
        yield site.start(tasks, workers=1, pools={"app": language.pool()})


@pytest.fixture
def app(_running):
    for name in ("ledger", "mended"):
        (_running.folder / name).unlink(missing_ok=True)
    return _running


def test_all_four_kinds_outlive_a_kill(app):
    id = app.submit("order")
    waiting(app, id, 'the signal "is approved"')
    app.kill(everything=True)
    signal(app.start(), id, "is approved", {"by": "ann\n"})
    job = app.wait(id)
    assert job["result"] == [{"cents": [250]}, {"by": "ann\n"}, ["a", "b"], "ship"]
    assert app.lines() == ["charge", "ship"] and set(outcomes(job)) == {"yielded", "succeeded"}


def test_a_retry_goes_on_from_the_failed_step(app):
    job = app.run("pay", {"caught": False})
    assert "Declined: no funds" in job["error"]["message"]
    assert retry(app, job["id"])["result"] == "paid"
    assert app.lines() == ["charge", "51", "release", "charge"]


def test_a_caught_failure_is_thrown_again_in_a_replay(app):
    id = app.submit("pay", {"caught": True})
    waiting(app, id, "go")
    (app.folder / "mended").touch()
    signal(app, id, value="gave up")
    assert app.wait(id)["result"] == "gave up"
    assert app.lines() == ["charge", "51", "release", "51"]


def test_a_failed_child_throws_unless_failures_are_returned(app):
    jobs = [{"task": "echo", "args": "a"}, {"task": "boom"}]
    assert app.run("family", {"jobs": jobs, "tolerant": True})["result"] == ["a", "failed"]
    error = app.run("family", {"jobs": jobs, "tolerant": False})["error"]
    assert error["kind"] == "dependency" and "@2 failed" in error["message"]
    error = app.run("family", {"jobs": [{"task": "nothing"}], "tolerant": True})["error"]
    assert 'child 1: unknown task "nothing"' in error["message"]


def test_a_timeout_throws(app):
    job = app.run("impatient")
    assert job["result"] == "too late" and listed(job) == [("go", "timed_out")]


def test_a_job_that_swallows_the_end_of_its_turn_still_waits(app):
    id = app.submit("swallows")
    waiting(app, id, "go")
    assert app.lines() == []
    signal(app, id)
    assert app.wait(id)["result"] == "ship"


def test_a_step_inside_a_step_is_refused(app):
    assert "is inside another step" in app.run("nested")["error"]["message"]


@pytest.mark.parametrize("_running", ["node"], indirect=True)
def test_branches_get_as_far_as_they_can_before_the_job_waits(app):
    id = app.submit("branches")
    waiting(app, id, "go")
    assert app.lines() == ["0", "1", "2"]
    signal(app, id, value="now")
    job = app.wait(id)
    assert job["result"] == ["now", [0, 1, 2]] and "crash" not in outcomes(job)


@pytest.mark.parametrize("_running", ["node"], indirect=True)
def test_steps_that_are_under_way_together_share_commits(app):
    job = app.run("many", 300)
    assert job["result"] == list(range(300))
    assert len({step["finished_at"] for step in job["steps"]}) < 300
    assert app.cli("try", "many", "--args", "2").stdout == "[0, 1]\n"


@pytest.mark.parametrize("how", ["under way", "slow first", "quick first"])
@pytest.mark.parametrize("_running", ["node"], indirect=True)
def test_branches_that_could_swap_their_values_in_a_replay_are_refused(app, how):
    job = app.run("sameNames", how)
    assert '"pack" is used by branches that run side by side' in job["error"]["message"]


@pytest.mark.parametrize("_running", ["node"], indirect=True)
def test_loops_may_use_a_name_again_beside_other_branches(app):
    assert app.run("loops")["result"] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9]
