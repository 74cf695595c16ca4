"""A job runs children, and goes on with their results."""

import contextlib
import os
import signal

from tests.rig import until
from tests.steps.rig import listed, retry, script, waiting
from workerd.store.queries.search import Search, failures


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


def test_a_retry_right_after_a_cancel_goes_on_with_the_children(flows):
    site = flows.start(workers=2)
    id = site.submit("family", {"jobs": [{"id": "slow", "task": "hold"}]})
    waiting(site, id, "the children of its gather")
    worker = site.wait("slow", "running")["pid"]
    os.kill(worker, signal.SIGSTOP)  # so that the child's cancel takes its time
    site.drop([{"task": f"workerd.{verb}", "args": {"job": id}} for verb in ("cancel", "retry")])
    until(lambda: site.show(id)["attempts"] > 1 and site.show(id)["state"] != "running")
    with contextlib.suppress(ProcessLookupError):
        os.kill(worker, signal.SIGKILL)
    site.release()
    assert site.wait(id)["state"] == "succeeded"


def test_lists_and_counts_leave_out_the_records_of_gathers_and_verbs(flows):
    site = flows.start(queues={"side": {}})
    site.submit("family", {"jobs": [child("bad", fails=True)]}, id="elder", queue="side")
    site.wait("elder")
    site.run("workerd.put_schedule", {"name": "yearly", "task": "echo", "cron": "@yearly"})

    def tasks(*filters):
        return [job["task"] for job in site.json("jobs", *filters)]

    assert tasks() == tasks("--queue", "side") == ["child", "family"]
    assert tasks("--parent", "elder") == ["workerd.gather"]
    assert tasks("--queue", "workerd.verbs") == ["workerd.put_schedule"]
    assert {state: count for state, count in site.counts().items() if count} == {"failed": 2}
    with site.reader() as reader:
        assert {each.task for each in failures(reader, Search()).groups()} == {"child", "family"}


def test_a_grandchild_that_waits_for_the_jobs_own_lock_is_failed(daemon):
    middle = {"task": "family", "args": {"jobs": [child("stuck", lock="order")]}}
    job = daemon.run("family", {"jobs": [middle]}, lock="order")
    assert "it would wait for ever" in job["error"]["message"]
