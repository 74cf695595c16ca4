"""A job runs children, and goes on with their results."""

from tests.rig import until
from tests.steps.rig import listed, retry, script, waiting


def child(word, fails=False, **fields):
    return {"task": "child", "args": [word, fails], **fields}


def test_a_pool_of_one_gathers_results_in_order_also_of_none_and_of_workflows(daemon):
    words = [f"w{number}" for number in range(600)]
    nested = {"task": "family", "args": {"jobs": [child("grandchild")]}}
    id = script(
        daemon, *[["gather", "g", jobs] for jobs in (list(map(child, words)), [], [nested])]
    )
    job = daemon.wait(id)
    assert job["result"] == [words, [], [["grandchild"]]]
    assert job["steps"][0]["children"]["counts"] == {"succeeded": 600}


def test_a_failed_child_raises_and_a_retry_runs_only_that_child_again(daemon):
    job = daemon.run("family", {"jobs": [child("good"), child("bad", fails=True)]})
    assert job["error"]["message"].endswith("@2 failed: Declined: declined with 51")
    assert listed(job) == [("all of them", "failed")]
    assert retry(daemon, job["id"])["result"] == ["good", "bad"]
    assert sorted(daemon.lines()) == ["bad", "bad", "good"]


def test_failures_are_returned_in_their_places_if_asked_for(daemon):
    jobs = [child("bad", fails=True), child("good"), child("late", expires_at=1e9)]
    job = daemon.run("family", {"jobs": jobs, "return_failures": True})
    assert job["result"] == ["failed", "good", "expired"]


def test_a_child_that_cannot_run_fails_the_gather_before_any_is_made(daemon):
    for other, cause in (
        ({"task": "nothing"}, 'child 2: unknown task "nothing"'),
        (child("b", lock="mine"), "child 2 would wait for its parent's lock"),
    ):
        job = daemon.run("family", {"jobs": [child("a"), other]}, lock="mine")
        assert cause in job["error"]["message"] and daemon.lines() == []


def test_a_cancel_reaches_children_and_theirs_and_a_retry_brings_them_back(daemon):
    grandchild = {"id": "deep", "task": "script", "args": {"steps": [["wait_for", "go"]]}}
    id = daemon.submit("family", {"jobs": [{"task": "family", "args": {"jobs": [grandchild]}}]})
    waiting(daemon, "deep", "go")
    waiting(daemon, id, "the children of its gather")
    daemon.ask("cancel", ids=[id])
    assert daemon.wait("deep")["state"] == daemon.wait(id)["state"] == "cancelled"
    until(lambda: not daemon.counts()["waiting"])
    assert daemon.show(id)["steps"][0]["children"]["counts"] == {"cancelled": 1}
    daemon.ask("retry", ids=[id])
    daemon.wait("deep", "waiting")
    daemon.cli("signal", "deep", "go", "7")
    assert daemon.wait(id)["result"] == [[[7]]]


def test_a_grandchild_that_waits_for_the_jobs_own_lock_is_failed(daemon):
    middle = {"task": "family", "args": {"jobs": [child("stuck", lock="order")]}}
    job = daemon.run("family", {"jobs": [middle]}, lock="order")
    assert "it would wait for ever" in job["error"]["message"]
