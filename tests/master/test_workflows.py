"""`multi`, `after` and `on_failure`."""

import json

import pytest

from tests.rig import outcomes, until

MULTI = {"multi": {"builtin": "multi"}}
CATALOG = {
    "workers": 1,
    "limits": {"result": "10KB"},
    "queues": {"bulk": {}, "mail": {}},
    "tasks": {
        "letter": {"call": "tasks:echo", "queue": "mail"},
        "scripted": {"call": "tasks:boom", "on_failure": "script"},
        "script": {"builtin": "script", "args": {"path": "alert.py"}},
        **MULTI,
        "hasty": {"builtin": "multi", "timeout": 1},
        "nightly": {"builtin": "multi", "args": {"echo": ["fixed"]}},
        "flaky": {"retries": 1, "backoff": 0},
        "watched": {"call": "tasks:flaky", "retries": 1, "backoff": 0, "on_failure": "tell"},
        "tell": {"call": "tasks:echo"},
        "mailed": {"call": "tasks:boom", "on_failure": "mail"},
        "mail": {"command": ["sh", "-c", 'echo "$0"; cat', "{id}"]},
        "loop": {"call": "tasks:boom", "on_failure": "loop"},
    },
}
RESULTS = "result = workerd.current_job().results"


def states(parent):
    return [child["state"] for child in parent["result"]]


def results(parent):
    return [child["result"] for child in parent["result"]]


def test_a_pool_of_one_gathers_the_childrens_records_in_order(shared):
    job = shared.run("multi", {"echo": ["a", {"value": "b"}], "flaky": [1], "crash": [1]})
    assert job["state"] == "succeeded" and results(job) == ["a", "b", "at last", "survived"]
    assert [child["attempts"] for child in job["result"]] == [1, 1, 2, 2]
    assert job["result"][0].items() <= shared.show(job["result"][0]["id"]).items()


@pytest.mark.parametrize("args", [None, [], {}, {"echo": []}])
def test_a_parent_with_no_children_succeeds(shared, args):
    job = shared.reply(shared.submit("multi", args, reply=True))
    assert (job["state"], job["result"]) == ("succeeded", [])


def test_ten_thousand_children_are_gathered_past_the_size_limit(shared):
    job = shared.reply(shared.submit("multi", {"echo": list(range(10_000))}, reply=True))
    assert results(job) == list(range(10_000)) and job["attempts"] == 1


def test_children_can_be_whole_jobs_with_ids_dependencies_and_children(shared):
    children = [
        {"task": "evaluate", "args": RESULTS, "after": "sibling"},
        {"task": "echo", "args": 1, "id": "sibling", "reply": True},
        {"task": "multi", "args": {"echo": [2]}},
    ]
    first, second, inner = shared.run("multi", children)["result"]
    assert first["result"] == {"sibling": 1} and results(inner) == [2]
    assert shared.reply("sibling") == second


def test_a_child_with_no_queue_or_priority_of_its_own_takes_its_parents(shared):
    children = [{"task": "echo"}, {"task": "letter"}, {"task": "echo", "queue": "default"}]
    records = shared.run("multi", children, queue="bulk", priority=3)["result"]
    assert [each["queue"] for each in records] == ["bulk", "mail", "default"]
    assert {each["priority"] for each in records} == {3}


def test_the_catalog_can_fix_children(shared):
    assert results(shared.run("nightly")) == ["fixed"]
    assert results(shared.run("nightly", {"mark": ["own"]})) == ["own", "fixed"]
    for args in ({"echo": [1]}, [{"task": "echo"}]):
        assert "the catalog" in shared.refusal({"task": "nightly", "args": args})


def test_a_failed_child_fails_its_parent_and_retry_reruns_only_that_child(shared):
    job = shared.run("multi", {"mark": ["kept"], "flaky": [2]})
    assert (job["state"], states(job)) == ("failed", ["succeeded", "failed"])
    assert job["error"]["kind"] == "dependency" and "1 of 2" in job["error"]["message"]
    shared.ask("retry", ids=[job["id"]])
    assert results(shared.wait(job["id"])) == ["kept", "at last"]
    assert shared.lines().count("kept") == 1


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"echo": [1], "ecko": [1]}, 'child 2: unknown task "ecko"'),
        ({"echo": "a"}, "TASK"),
        ([{"task": "echo", "dely": 1}], 'child 1: unknown field "dely"'),
        ([{"task": "echo", "after": "parent"}], "child 1 would wait for its parent"),
        ([{"task": "multi", "args": [{"task": "echo", "lock": "k"}]}], "lock"),
    ],
)
def test_a_parent_with_a_child_that_cannot_run_is_rejected_whole(shared, args, cause):
    assert cause in shared.refusal({"id": "parent", "task": "multi", "args": args, "lock": "k"})


def test_a_parents_cancel_ends_the_children_and_keeps_what_had_finished(shared):
    id = shared.submit("multi", {"echo": ["done"], "sleep": [600, 600]})
    shared.wait(f"{id}@2", "running")
    parent = shared.show(id)
    assert (parent["state"], parent["waiting_for"]) == ("waiting", "its children")
    assert parent["progress"].items() >= {"done": 1, "total": 3}.items()
    shared.ask("cancel", ids=[id])
    job = shared.wait(id)
    assert (job["state"], states(job)) == ("cancelled", ["succeeded", "cancelled", "cancelled"])
    assert results(job)[0] == "done"


def test_a_parents_timeout_ends_the_children(shared):
    shared.run("echo")  # the worker is up
    job = shared.run("hasty", {"echo": ["done"], "sleep": [600, 600]})
    assert job["error"]["kind"] == "timeout" and states(job)[1:] == ["cancelled"] * 2


def test_a_parent_ends_once_across_restarts(site):
    site.start(MULTI)
    site.drop({"id": "p", "task": "multi", "args": {"echo": [1], "hold": ["a"], "mark": ["b"]}})
    follower = site.submit("mark", "after the parent", after="p")
    site.wait("p@2", "running")
    site.kill()
    site.release()
    site.start().wait(follower)
    assert states(site.show("p")) == ["succeeded"] * 3
    assert site.lines().count("after the parent") == 1 and sum(site.counts().values()) == 5


def test_a_graph_runs_in_order_and_reads_the_results_it_waited_for(shared):
    shared.drop(
        [
            {"id": "join", "task": "evaluate", "args": RESULTS, "after": ["left", 2]},
            {"id": "left", "task": "evaluate", "args": RESULTS, "after": ["root"]},
            {"id": 2, "task": "echo", "args": "right", "after": "root"},
            {"id": "root", "task": "flaky", "args": 1},
        ]
    )
    assert shared.wait("join")["result"] == {"left": {"root": "at last"}, "2": "right"}
    assert shared.run("evaluate", RESULTS, after="2")["result"] == {"2": "right"}


def test_a_failed_dependency_fails_the_chain_with_the_cause_and_retry_mends_it(shared):
    ids = [shared.submit("flaky", 2)]
    for _ in range(2):
        ids.append(shared.submit("echo", after=ids[-1]))
    for job in (shared.wait(ids[2]), shared.run("echo", after=ids[0])):
        assert (job["state"], job["attempts"], job["error"]["kind"]) == ("failed", 0, "dependency")
        assert ids[0] in job["error"]["message"] and "not yet" in job["error"]["message"]
    shared.ask("retry", ids=ids[::-1])
    assert shared.wait(ids[2])["state"] == "succeeded"


def test_a_waiting_job_names_its_dependency_and_fails_if_that_is_cancelled(shared):
    first = shared.submit("echo", delay="1h")
    job = shared.wait(shared.submit("echo", after=first), "waiting")
    assert first in job["waiting_for"]
    shared.ask("cancel", ids=[first])
    assert "cancelled" in shared.wait(job["id"])["error"]["message"]


def test_an_unknown_dependency_or_a_cycle_is_rejected(shared):
    assert '"nobody" is unknown' in shared.refusal({"task": "echo", "after": "nobody"})
    assert "cycle" in shared.refusal({"id": "self", "task": "echo", "after": "self"})
    ring = [{"id": f"r{n}", "task": "echo", "after": f"r{(n + 1) % 3}"} for n in range(3)]
    assert shared.refusal([*ring, {"id": "free", "task": "echo"}]).count("cycle") == 3
    assert shared.wait("free")["state"] == "succeeded"


def followers(site, task):
    return [job for job in site.json("jobs", "--task", task) if job["source"] == "on_failure"]


def test_on_failure_runs_once_with_the_record_after_the_last_retry(shared):
    assert outcomes(shared.run("watched", 1)) == ["failed", "succeeded"]
    record = shared.reply(shared.submit("watched", 9, reply=True))
    [told] = followers(shared, "tell")
    assert shared.wait(told["id"])["result"] == record


def test_an_on_failure_command_gets_the_record_as_its_arguments(shared):
    record = shared.reply(shared.submit("mailed", reply=True))
    word, stdin = shared.wait(followers(shared, "mail")[0]["id"])["result"].splitlines()
    assert (word, json.loads(stdin)) == (record["id"], record)


def test_an_on_failure_script_gets_the_record_on_stdin(shared):
    (shared.folder / "alert.py").write_text("print(input())")
    record = shared.reply(shared.submit("scripted", reply=True))
    assert json.loads(shared.wait(followers(shared, "script")[0]["id"])["result"]) == record


def test_a_failing_on_failure_task_starts_no_loop(shared):
    shared.run("loop")
    until(lambda: [job["state"] for job in followers(shared, "loop")] == ["failed"])
