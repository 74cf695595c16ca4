"""What cannot be stored fails alone. Triggers make the real store refuse chosen rows."""

import json
from contextlib import closing

import apsw
import pytest

from tests.rig import until
from tests.torture import launcher
from workerd.core.errors import WorkerdError

# A back-off always ends by a timer; a short delay may be over before its file is read.
BACKS_OFF = {"flaky": {"retries": 1, "backoff": 0.2}}
MULTI = {"multi": {"builtin": "multi"}}


def refuse(site, event, condition):
    with closing(apsw.Connection(str(site.state / "jobs.db"))) as store:
        store.set_busy_timeout(10_000)
        store.execute(
            f"CREATE TRIGGER refusal BEFORE {event} WHEN {condition} "
            "BEGIN SELECT RAISE(ABORT, 'not this row'); END"
        )


def assert_failed_alone(site, id, cause="not this row"):
    job = site.wait(id)
    assert job["state"] == "failed"
    assert "cannot be stored" in job["error"]["message"] and cause in job["error"]["message"]
    assert site.run("echo")["state"] == "succeeded"
    assert site.get("/healthz")[0] == 200


def test_an_outcome_that_cannot_be_stored_fails_its_job_and_no_other(site):
    refuse(site.start(), "UPDATE ON jobs", "new.result = '150'")
    site.drop([{"id": f"n{number}", "task": "mark", "args": number} for number in range(300)])
    site.wait_for_count(299)
    assert_failed_alone(site, "n150")
    assert len(site.lines()) == 300


def test_a_checkpoint_that_cannot_be_stored_fails_its_job(site):
    refuse(site.start(), "UPDATE ON jobs", "new.saved = '2'")
    assert_failed_alone(site, site.submit("count_up", 5))


def test_a_timer_that_cannot_be_stored_fails_its_job_and_no_other(site):
    woken = "new.id = 'n20' AND old.state = 'scheduled' AND new.state = 'queued'"
    refuse(site.start(BACKS_OFF), "UPDATE ON jobs", woken)
    site.drop([{"id": f"n{number}", "task": "flaky", "args": 1} for number in range(40)])
    site.wait_for_count(39)
    assert_failed_alone(site, "n20")


@pytest.mark.parametrize(
    ("event", "condition"),
    [("INSERT ON jobs", "new.id = 'bad@2'"), ("UPDATE ON jobs", "new.result LIKE '%bad@1%'")],
    ids=["expansion", "gather"],
)
def test_a_cascade_that_cannot_be_stored_fails_its_parent_and_no_other(site, event, condition):
    refuse(site.start(MULTI), event, condition)
    ids = ("before", "bad", "behind")
    site.drop([{"id": id, "task": "multi", "args": {"echo": [1, 2]}} for id in ids])
    assert_failed_alone(site, "bad")
    assert site.wait("before")["state"] == site.wait("behind")["state"] == "succeeded"


def test_a_dependent_that_cannot_be_queued_fails_and_its_siblings_run(site):
    refuse(site.start(), "UPDATE ON jobs", "new.id = 'n3' AND new.state = 'queued'")
    dependents = [{"id": f"n{number}", "task": "echo", "after": "first"} for number in range(6)]
    site.drop([{"id": "first", "task": "echo"}, *dependents])
    site.wait_for_count(6)
    assert_failed_alone(site, "n3")


def test_a_request_that_cannot_be_stored_is_refused_with_the_cause(site):
    refuse(site.start(), "INSERT ON jobs", "new.id = 'bad'")
    with pytest.raises(WorkerdError, match="not this row"):
        site.ask("submit", body=b'{"id": "bad", "task": "echo"}', source="test")
    assert site.ask("submit", body=b'{"id": "good", "task": "echo"}', source="test") == ["good"]


def test_a_tick_that_cannot_be_stored_is_counted_and_other_schedules_go_on(site):
    refuse(site.start(), "INSERT ON jobs", "new.source = 'bad'")
    every_second = {"task": "echo", "every": "1s"}
    site.configure(schedules={"bad": every_second, "good": every_second}).cli("reload")
    until(lambda: site.metric("workerd_schedule_skipped_ticks_total", reason="rejected") >= 2)
    site.wait_for_count(2)
    assert "not this row" in site.log() and site.get("/healthz")[0] == 200


def test_a_timer_that_kills_the_master_is_found_over_restarts_and_fails_alone(site):
    jobs = [{"id": f"n{number}", "task": "flaky", "args": 1} for number in range(10)]
    site.configure(BACKS_OFF).drop([*jobs, {"id": "fatal", "task": "flaky", "args": 1}])
    for _ in range(6):
        site.launch(prefix=launcher.prefix("die_queuing:fatal"))
        until(lambda: site.process.poll() or site.counts()["failed"])
        if site.process.poll() is None:
            break
    until(lambda: site.status()["state"] == "ready")
    assert_failed_alone(site, "fatal", "the master died 3 times")
    assert {site.wait(job["id"])["state"] for job in jobs} == {"succeeded"}


def test_requests_too_large_for_one_transaction_get_one_whole_answer(site):
    ids = [f"n{number}" for number in range(3500)]
    jobs = [{"id": id, "task": "echo", "args": "x" * 400, "delay": "1h"} for id in ids]
    body = "\n".join(map(json.dumps, [*jobs, {"task": "nobody"}])).encode()
    *stored, rejected = site.start().ask("submit", body=body, source="test")
    assert (stored, rejected["line"]) == (ids, 3501)
    answer = site.ask("cancel", ids=["absent", *reversed(ids)])
    assert answer == {"done": ids, "skipped": {"absent": "no such job"}}


def test_a_lone_job_that_started_ahead_and_cannot_be_stored_is_rejected_alone(site):
    refuse(site.start(), "INSERT ON jobs", "new.id LIKE 'bad%'")

    def starts_ahead():
        """Only a daemon that is at rest gives a head start."""
        assert site.run("echo")["state"] == "succeeded"
        id = f"bad{site.counts()['succeeded']}"
        assert "not this row" in site.refusal({"id": id, "task": "hold", "args": id})
        return site.lines()

    until(starts_ahead)
    assert site.run("echo", 1)["result"] == 1
    until(lambda: not site.workers(state="busy"), what="its run to be cut off")
    assert len(site.lines()) == len(set(site.lines()))
    assert site.get("/healthz")[0] == 200
    site.stop()
