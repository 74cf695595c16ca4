"""Workflows that take many transactions, and results that are stored apart."""

import json

from tests.rig import until
from tests.torture import gauges
from workerd.store.jobs.chores import MOST_JOBS

MANY = 2 * MOST_JOBS + 500
CATALOG = {
    "queues": {"held": {}},
    "limits": {"job": "1MB", "result": "1MB", "gathered": "3MB", "children": 3000},
    "tasks": {"multi": {"builtin": "multi"}},
}
RESULTS = "result = workerd.current_job().results"


def returning(count, character="é"):
    return {"task": "evaluate", "args": f"result = {character!r} * {count}"}


def results(parent):
    return [child["result"] for child in parent["result"]]


def test_a_child_may_run_after_a_sibling_that_is_made_much_later(shared):
    children = [{"task": "echo", "args": number} for number in range(MANY)]
    children[0] = {"task": "evaluate", "args": RESULTS, "after": "youngest"}
    children[-1] = {"task": "flaky", "args": 1, "id": "youngest"}
    parent = shared.run("multi", children)
    assert f"2 of {MANY} children" in parent["error"]["message"]
    shared.cli("retry", parent["id"])
    parent = shared.wait(parent["id"])
    assert results(parent) == [{"youngest": "at last"}, *range(1, MANY - 1), "at last"]
    assert parent["progress"]["done"] == MANY


def test_a_large_parent_is_cancelled_whole_and_a_retry_runs_every_child(shared):
    shared.cli("pause", "held")
    id = shared.submit("multi", {"echo": list(range(MANY))}, queue="held")
    shared.wait(f"{id}@1", "queued")
    shared.ask("cancel", ids=[id])
    assert {child["state"] for child in shared.wait(id)["result"]} == {"cancelled"}
    shared.cli("resume", "held")
    shared.cli("retry", id)
    assert results(shared.wait(id)) == list(range(MANY))


def test_a_long_chain_and_a_wide_fan_fail_with_their_first_job(shared):
    chain = [{"id": f"link{n}", "task": "echo", "after": f"link{n - 1}"} for n in range(1, MANY)]
    fan = [{"id": f"blade{n}", "task": "echo", "after": "link7"} for n in range(MANY)]
    shared.drop([{"id": "link0", "task": "echo", "delay": "1h"}, *chain, *fan])
    shared.wait(fan[-1]["id"], "waiting")
    shared.cli("cancel", "link0")
    until(lambda: not shared.counts()["waiting"])
    for job in (chain[-1], fan[-1]):
        assert "link0, which ended as cancelled" in shared.show(job["id"])["error"]["message"]
    assert "retry both" in shared.cli("retry", "link1", status=1).stderr


def test_too_many_children_are_refused_at_once_at_any_depth(shared):
    inner = {"task": "multi", "args": {"echo": [0] * 1600}}
    for args in ({"echo": [0] * 3001}, [inner, inner], {"echo": [0] * 100_000}):
        assert "limits.children" in shared.refusal({"task": "multi", "args": args})


def test_a_parent_whose_records_are_too_large_fails_and_its_children_keep_theirs(shared):
    parent = shared.run("multi", [returning(450_000)] * 4)
    assert (parent["state"], parent["result"]) == ("failed", None)
    assert "limits.gathered" in parent["error"]["message"]
    assert shared.show(f"{parent['id']}@4")["result"] == "é" * 450_000


def test_results_too_large_to_hand_on_fail_only_a_job_that_reads_them(shared):
    parent = shared.reply(shared.submit("multi", [returning(300_000)] * 3, reply=True))
    assert results(parent) == ["é" * 300_000] * 3
    assert shared.run("echo", after=parent["id"])["state"] == "succeeded"
    assert "limits.job" in shared.run("evaluate", RESULTS, after=parent["id"])["error"]["message"]
    child = parent["result"][0]
    assert shared.run("evaluate", RESULTS, after=child["id"])["result"] == {
        child["id"]: child["result"]
    }


def test_merged_jobs_share_one_copy_of_a_large_result(site):
    job = returning(400_000) | {"unique": "key", "delay": 0.2}
    site.start().drop([job | {"id": f"n{number}"} for number in range(100)])
    site.wait_for_count(100)
    assert site.show("n99")["result"] == "é" * 400_000
    with site.reader() as reader, reader.db.reading():
        assert reader.db.rows("SELECT sum(octet_length(data)) FROM results") == [(800_002,)]


def test_the_master_stays_small_while_it_gathers_as_much_as_it_may(site):
    site.start({"multi": {"builtin": "multi"}})
    id = site.submit("multi", [returning(3_900_000, "\N{ROCKET}")] * 4, reply=True)
    assert site.reply(id)["state"] == "succeeded"
    assert site.run("echo", after=f"{id}@1")["state"] == "succeeded"
    assert gauges.megabytes(site.process.pid, "VmHWM") < 300


def test_a_cycle_through_an_outside_job_or_crossed_locks_ends_in_a_failure(shared):
    def parent(id, child, **fields):
        return {"id": id, "task": "multi", "args": [{"task": "echo", **child}], **fields}

    shared.drop(
        [
            parent("around", {"after": "outside"}),
            {"id": "outside", "task": "echo", "after": "around"},
            parent("north", {"lock": "south"}, lock="north"),
            parent("south", {"lock": "north"}, lock="south"),
        ]
    )
    assert "cycle" in shared.wait("outside")["error"]["message"]
    assert shared.wait("around")["state"] == "failed"
    crossed = [shared.wait(id) for id in ("north", "south")]
    assert sorted(job["state"] for job in crossed) == ["failed", "succeeded"]
    assert "on a cycle" in json.dumps(crossed)


def test_millions_of_small_values_in_arguments_leave_the_master_small(site):
    site.start({"count": {"command": ["wc", "-c"]}, "multi": {"builtin": "multi"}})
    values = "[]," * 5_000_000
    for spacing in ("", " "):  # the second is a repeat
        site.drop(f'{{"id": "many", "task": "count", "delay": "1h", "args": [{spacing}{values}0]}}')
    assert "limits.children" in site.refusal(f'{{"task": "multi", "args": [{values}0]}}')
    until(lambda: not [*site.incoming.iterdir()] and site.counts()["scheduled"] == 1)
    assert gauges.megabytes(site.process.pid, "VmHWM") < 300
