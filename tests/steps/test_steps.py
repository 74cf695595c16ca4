"""A finished step is never run again, and every replay sees what the first run saw."""

from contextlib import closing

import pytest

from tests.rig import moment, outcomes, until
from tests.steps.rig import listed, retry, script, signal, waiting
from workerd.config.load import load_catalog
from workerd.store import open_database


def test_a_job_that_dies_after_each_step_runs_each_once_and_is_not_given_up(daemon):
    job = daemon.run("dies_after_each_step", 4)
    assert outcomes(job) == ["crash"] * 4 + ["succeeded"]
    assert daemon.lines() == ["0", "1", "2", "3"]
    assert [(step["count"], step["value"]) for step in job["steps"]] == [
        (n + 1, n) for n in range(4)
    ]


def test_a_sleeping_job_holds_no_worker_or_slot_and_outlives_a_kill(flows):
    flows.start({"script": {"queue": "one", "retries": 0}}, 1, queues={"one": {"slots": 1}})
    id = script(flows, ["step", "a"], ["sleep", "rest", "3d"])
    job = waiting(flows, id, 'its sleep "rest"')
    assert (job["state"], outcomes(job)) == ("waiting", ["yielded"])
    [_, sleep] = job["steps"]
    assert moment(sleep["until"]) - moment(sleep["started_at"]) == pytest.approx(3 * 86400)
    other = script(flows, ["step", "b"], ["wait_for", "go"], ["sleep", "nap", 0.05], ["step", "c"])
    waiting(flows, other, 'the signal "go"')
    flows.kill(everything=True)
    flows.cli("signal", other, "go", "[1]")
    done = flows.start().wait(other)
    assert done["result"] == ["b", [1], None, "c"] and flows.lines() == ["a", "b", "c"]
    nap = done["steps"][2]
    assert moment(nap["finished_at"]) - moment(nap["started_at"]) >= 0.0499
    assert flows.show(id)["steps"] == job["steps"]


def test_new_code_can_add_and_reorder_steps_under_a_waiting_job(daemon):
    plan = daemon.folder / "plan"
    plan.write_text("step a\nstep b\nstep a\nwait_for old")
    id = daemon.submit("deployed")
    waiting(daemon, id, "old")
    plan.write_text("step new\nstep b\nstep a\nstep a\nstep a")
    signal(daemon, id, "old")
    job = daemon.wait(id)
    assert daemon.lines() == ["a", "b", "a", "new", "a"]
    assert ("old", "unfinished") in listed(job) and job["signals"][0]["name"] == "old"


def test_values_have_their_annotated_types_in_the_first_run_and_in_a_replay(daemon):
    id = daemon.submit("typed")
    waiting(daemon, id, "approved")
    signal(daemon, id, "approved", {"by": "ann", "on": "2027-01-04"})
    assert daemon.wait(id)["result"] == "Approval(by='ann', on=datetime.date(2027, 1, 4))"
    assert daemon.lines() == ["[Decimal('2.5'), [1, {'a': [2]}], Decimal('1.25')]"] * 2


def test_a_retry_goes_on_from_the_failed_step_even_past_a_finally(daemon):
    job = daemon.run("pay")
    assert job["steps"][1]["error"] == job["error"]["message"] == "Declined: declined with 51"
    job = retry(daemon, job["id"])
    assert job["result"] == "charge"
    assert daemon.lines() == ["reserve", "charge", "declined with 51 51 visa", "release", "charge"]
    assert [state for name, state in listed(job) if name == "charge"] == ["failed", "succeeded"]


def test_a_failure_that_the_job_caught_is_raised_again_in_a_replay(daemon):
    id = daemon.submit("pay", {"caught": True})
    waiting(daemon, id, "go")
    (daemon.folder / "mended").touch()
    signal(daemon, id, value="gave up")
    assert daemon.wait(id)["result"] == "gave up"
    caught = "declined with 51 51 visa"
    assert daemon.lines() == ["reserve", "charge", caught, "release", caught]


@pytest.mark.parametrize("how", ["retry", "snooze", "other"])
def test_a_step_is_tried_again_if_its_handler_only_ends_the_attempt(daemon, how):
    assert daemon.run("translates", how)["result"] == "call"


def test_a_step_is_not_tried_again_once_its_handler_has_taken_another(daemon):
    assert outcomes(daemon.run("compensates")) == ["failed"] * 2
    assert daemon.lines() == ["charge", "undo"]


def test_a_failure_while_a_timeout_is_handled_does_not_begin_the_wait_again(daemon):
    job = daemon.run("escalate")
    assert listed(job) == [("approved", "timed_out"), *[("escalate", "failed")] * 2]


def test_a_job_that_swallows_the_end_of_its_turn_still_waits(daemon):
    id = daemon.submit("swallows")
    waiting(daemon, id, "approved")
    assert daemon.lines() == []
    signal(daemon, id, "approved")
    assert daemon.wait(id)["result"] == "ship"


def test_a_spent_slice_ends_the_turn_before_the_next_step(flows):
    flows.start({"script": {"slice": 1e-6, "retries": 0}})
    job = flows.wait(script(flows, *[["step", "a"]] * 3))
    assert outcomes(job) == ["yielded", "yielded", "succeeded"] and flows.lines() == ["a"] * 3


def test_a_misused_step_or_a_passed_limit_fails_the_job_with_the_cause(flows):
    flows.start(limits={"steps": 20, "result": "10KB", "gathered": "50KB"})
    for how, cause in {
        "nested": 'the step "inner" is inside the step "outer"',
        "unannotated": "annotate it as `date`",
        "async": "await job.astep",
        "large": "limits.result",
        "name": "is not a name",
        "total": "limits.gathered",
        "endless": "the job has 20 steps",
    }.items():
        assert cause in flows.run("misuse", how)["error"]["message"]


def test_a_history_of_several_reads_replays_whole_and_show_says_what_it_leaves_out(daemon):
    job = daemon.run("long", [3, 1100])
    assert (job["result"], len(job["steps"]), job["earlier_steps"]) == (3300, 1000, 2303)


def test_a_worker_reads_each_step_once_unless_the_store_has_lost_some(daemon):
    id = daemon.submit("sums")

    def replay_after(change):
        """The sum of the steps that the next replay sees."""
        attempts = waiting(daemon, id, "go")["attempts"]
        catalog = load_catalog(str(daemon.catalog))
        with closing(open_database(catalog, write=True)) as db, db.writing():
            db.run(f"{change} AND seq = (SELECT seq FROM jobs WHERE id = ?)", id)
        signal(daemon, id)
        until(lambda: len(daemon.lines()) > attempts)
        return int(daemon.lines()[-1])

    assert replay_after("UPDATE steps SET value = '2' WHERE position = 1") == 41
    assert replay_after("UPDATE steps SET value = '3' WHERE position = 1") == 41
    assert replay_after("DELETE FROM steps WHERE position > 30") == 42


def test_steps_that_are_under_way_together_share_commits(daemon):
    steps = waiting(daemon, daemon.submit("shared_branches", 300), "go")["steps"]
    assert len({step["finished_at"] for step in steps if step["name"] == "many"}) < 300


def test_threads_of_one_job_take_steps_side_by_side(daemon):
    assert daemon.run("threaded", 40)["result"] == list(range(40))
    assert sorted(map(int, daemon.lines())) == list(range(40))


@pytest.mark.parametrize("task", ["branches", "shared_branches"])
def test_async_branches_get_as_far_as_they_can_before_the_job_waits(daemon, task):
    id = daemon.submit(task, 50)
    waiting(daemon, id, "go")
    chain, many = ["c0", "c1", "c2"], [f"m{n}" for n in range(50)]
    assert sorted(daemon.lines()) == sorted(chain + many)
    signal(daemon, id, value="now")
    assert daemon.wait(id)["result"] == ["now", None, chain, *many, "kid"]
    assert len(daemon.lines()) == 54


def test_branches_that_could_swap_their_values_in_a_replay_are_refused(daemon):
    assert "give each its own name" in daemon.run("same_names")["error"]["message"]
    assert daemon.lines()[:4] == ["before", "alone", "alone", "after"]


@pytest.mark.parametrize("task", ["one_name", "shared_one_name", "one_name_with_own_factory"])
@pytest.mark.parametrize(
    "shape",
    [
        "at_once",
        "in_a_child",
        "under_a_semaphore",
        "under_a_lock_after_a_wait",
        "one_after_another",
    ],
)
def test_branches_that_keep_their_order_may_share_a_name(daemon, task, shape):
    job = daemon.run(task, shape)
    assert (job["result"], job["attempts"]) == (["a", "b", "c"], 2)
    assert sorted(daemon.lines()) == ["a", "b", "c"]


@pytest.mark.parametrize("task", ["one_name", "shared_one_name", "one_name_with_own_factory"])
@pytest.mark.parametrize(
    "shape",
    [
        "after_a_wait",
        "in_a_child_after_a_wait",
        "under_a_semaphore_after_a_wait",
        "only_some_under_a_lock",
        "beside_the_parent",
    ],
)
def test_branches_whose_order_is_left_to_timing_may_not(daemon, task, shape):
    job = daemon.run(task, shape)
    assert (job["state"], job["attempts"]) == ("failed", 1)
    assert "is used by asyncio tasks that run side by side" in job["error"]["message"]


def test_an_endless_line_of_asyncio_tasks_takes_no_more_memory_as_it_goes(daemon):
    assert daemon.run("blocks_kept_by_successors", 20_000)["result"] < 2000


def test_plain_steps_in_async_branches_cannot_share_a_name_either(daemon):
    assert "by asyncio tasks" in daemon.run("same_names_in_plain_steps")["error"]["message"]


def test_threads_that_share_a_name_fail_the_job_with_no_retry(daemon):
    job = daemon.run("threads_with_one_name")
    assert "is used by threads that run side by side" in job["error"]["message"]
    assert job["attempts"] == 1 and daemon.lines() == ["first"]


def test_threads_that_run_one_after_another_may_share_a_name(daemon):
    assert daemon.run("threads_in_turn")["result"] == [0, 1, 2, 3]


def test_show_draws_the_steps_with_their_values_and_children(daemon):
    kid = {"task": "child", "args": "kid"}
    id = script(daemon, ["step", "a\\b"], ["gather", "kids", [kid]], ["wait_for", "go", "1h"])
    waiting(daemon, id, 'the signal "go"')
    signal(daemon, id, "other")
    rows = [line.split() for line in daemon.cli("show", id).stdout.splitlines() if line]
    first = next(number for number, row in enumerate(rows) if row[0] == "STEP")
    step, gather, child, wait, _, unused = rows[first + 1 : first + 7]
    assert (step[:3], step[-1]) == (["a\\b", "step", "succeeded"], '"a\\\\b"')
    assert (gather[-1], child[0]) == ('["kid"]', f"{id}@gather:kids@1")
    assert wait[:3] == ["go", "signal", "waiting"] and wait[-4].endswith("#")
    assert unused[0] == "other"


def test_try_runs_steps_and_skips_sleeps(flows):
    flows.configure()
    steps = '{"steps": [["step", "a"], ["sleep", "rest", "3d"]]}'
    assert flows.cli("try", "script", "--args", steps).stdout == '["a", null]\n'
    waits = '{"steps": [["wait_for", "go"]]}'
    assert "submit it" in flows.cli("try", "script", "--args", waits, status=1).stderr


def test_retention_removes_a_job_with_its_steps_signals_and_children(flows):
    flows.start(retention={"succeeded": "10ms"})
    id = script(flows, ["gather", "kids", [{"task": "child", "args": "kid"}]], ["wait_for", "go"])
    waiting(flows, id, '"go"')
    signal(flows, id)

    def is_empty():
        with flows.reader() as reader, reader.db.reading():
            tables = ("jobs", "steps", "signals")
            return not any(reader.db.rows(f"SELECT 1 FROM {table}") for table in tables)

    until(is_empty)


def test_a_stop_ends_the_turn_between_two_steps_and_repeats_none(flows):
    id = flows.start({"counts": {"on_crash": "fail"}}).submit("counts")
    until(flows.lines)
    flows.stop()
    assert outcomes(flows.show(id)) == ["yielded"]
    (flows.folder / "mended").touch()
    assert flows.start().wait(id)["state"] == "succeeded"
    assert flows.lines() == [str(number) for number in range(len(flows.lines()))]
