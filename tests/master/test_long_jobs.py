"""Checkpoints, slices and progress."""

import json
import os
import signal

import pytest

from tests.rig import outcomes, until


def units(site):
    return [int(line.split()[1]) for line in site.lines()]


@pytest.mark.parametrize("victim", ["worker", "master", "everything"])
def test_a_100_unit_job_killed_three_times_does_at_most_three_units_twice(site, victim):
    id = site.start(workers=1).submit("count_up", [100, 0.01])
    for _ in range(3):
        until(lambda goal=len(site.lines()) + 5: len(site.lines()) >= goal)  # noqa: B008
        if victim == "worker":
            os.kill(site.workers()[0], signal.SIGKILL)
        else:
            site.kill(everything=victim == "everything")
            site.start()
    job = site.wait(id)
    assert (job["result"], job["attempts"]) == (100, 4)
    assert set(units(site)) == set(range(100)) and len(units(site)) <= 103


def test_jobs_whose_slice_is_spent_take_turns_and_spend_no_retry(site):
    site.start({"count_up": {"slice": "1ms", "retries": 0}}, workers=1)
    site.drop([{"id": id, "task": "count_up", "args": [3, 0.06]} for id in "ab"])
    assert outcomes(site.wait("b")) == ["yielded"] * 3 + ["succeeded"]
    assert site.lines() == ["a 0", "b 0", "a 1", "b 1", "a 2", "b 2"]


def test_a_stop_ends_the_turn_at_the_next_checkpoint_and_repeats_no_unit(site):
    id = site.start({"count_up": {"on_crash": "fail"}}).submit("count_up", [100_000, 0.001])
    until(site.lines)
    site.stop()
    job, done = site.show(id), len(site.lines())
    assert (job["state"], outcomes(job), job["progress"]["done"]) == ("queued", ["yielded"], done)
    site.start()
    until(lambda: len(site.lines()) > done)
    site.stop()
    assert units(site) == list(range(len(site.lines())))


def test_a_job_that_crashes_without_getting_further_still_fails(shared):
    job = shared.run("evaluate", "workerd.current_job().checkpoint(1); os._exit(1)")
    assert outcomes(job) == ["crash"] * 3


def test_a_retry_resumes_from_the_last_checkpoint(site):
    code = "job = workerd.current_job()\nif not job.saved: job.checkpoint({'at': 7}); 1 / 0\n"
    site.start({"evaluate": {"retries": 1, "backoff": 0}})
    assert site.run("evaluate", code + "result = job.saved")["result"] == {"at": 7}


def test_a_submitter_reads_progress_from_replies_until_the_record_comes(shared):
    code = "workerd.current_job().progress(1, 4, 'a quarter'); import tasks; tasks.hold()"
    id = shared.submit("evaluate", code, reply=True)
    file, report = (
        shared.replies / f"{id}.progress",
        {"done": 1, "total": 4, "message": "a quarter"},
    )
    until(file.exists)
    assert json.loads(file.read_text()) == shared.show(id)["progress"] == report
    shared.release()
    assert shared.reply(id)["progress"] == report
    until(lambda: not file.exists())


def test_the_last_of_many_quick_reports_is_seen_while_the_job_runs(shared):
    code = "for n in range(1000): workerd.current_job().progress(n + 1, 1000)\ntime.sleep(600)"
    id = shared.submit("evaluate", code)
    until(lambda: ((shared.show(id) or {}).get("progress") or {}).get("done") == 1000)
    shared.ask("cancel", ids=[id])


def test_a_submitter_reads_the_progress_of_a_multi_job(site):
    site.start({"multi": {"builtin": "multi"}})
    id = site.submit("multi", {"echo": [1, 2], "hold": ["a"]}, reply=True)
    file = site.replies / f"{id}.progress"
    until(lambda: file.exists() and json.loads(file.read_text())["done"] == 2, 10)
    site.release()
    assert site.reply(id)["progress"] == {"done": 3, "total": 3, "message": None}
    until(lambda: not file.exists())
