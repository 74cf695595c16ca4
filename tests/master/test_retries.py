from itertools import pairwise

from tests.rig import alive, moment, outcomes, until

CATALOG = {
    "tasks": {
        "flaky": {"retries": 2, "backoff": "100ms"},
        "evaluate": {"backoff": 0},
        "patient": {"call": "tasks:evaluate", "retries": 2, "backoff": "1h"},
        "sleep": {"timeout": "50ms", "retries": 1, "backoff": 0},
        "charge": {"call": "tasks:crash", "on_crash": "fail", "retries": 5},
        "stubborn": {"call": "tasks:evaluate", "timeout": 1},
    }
}


def test_an_error_is_retried_after_a_wait_that_doubles(shared):
    job = shared.run("flaky", 2)
    assert outcomes(job) == ["failed", "failed", "succeeded"]
    assert (job["result"], job["error"], job["attempts"]) == ("at last", None, 3)
    waits = [
        moment(b["started_at"]) - moment(a["finished_at"]) for a, b in pairwise(job["history"])
    ]
    assert waits[0] >= 0.1 and waits[1] >= 0.2


def test_a_failed_job_stays_with_every_attempt_and_retry_replays_it(shared):
    job = shared.run("flaky", 4, reply=True)
    assert (job["state"], outcomes(job)) == ("failed", ["failed"] * 3)
    assert shared.reply(job["id"])["state"] == "failed"
    assert shared.json("retry", job["id"]) == {"retried": 1, "skipped": {}}
    assert shared.reply(job["id"])["state"] == "succeeded"
    assert outcomes(shared.show(job["id"])) == ["failed"] * 4 + ["succeeded"]


def test_a_job_between_retries_is_scheduled_and_shows_its_last_error(shared):
    job = shared.wait(shared.submit("patient", "1 / 0"), "scheduled")
    assert job["waiting_for"].startswith("its retry") and "ZeroDivision" in job["error"]["message"]


def test_a_retry_that_would_come_after_the_latest_start_expires(shared):
    job = shared.run("patient", "1 / 0", expires_in=2)
    assert (job["state"], outcomes(job)) == ("expired", ["failed"])


def test_retry_from_a_task_sets_the_wait_and_counts_against_stated_retries(shared):
    job = shared.run("patient", "raise workerd.Retry('busy', delay='10ms')")
    assert outcomes(job) == ["failed"] * 3 and job["error"]["message"] == "busy"


def test_retry_from_a_task_that_states_no_retries_is_still_bounded(shared):
    assert shared.run("evaluate", "raise workerd.Retry")["attempts"] == 26


def test_fail_ends_a_job_whatever_retries_it_has_left(shared):
    job = shared.run("patient", "raise workerd.Fail('no such order')")
    assert (job["state"], job["attempts"], job["error"]["message"]) == (
        "failed",
        1,
        "no such order",
    )


def test_a_timeout_counts_as_an_attempt_and_shows_where_the_job_was(shared):
    job = shared.run("sleep", 60)
    assert outcomes(job) == ["timeout"] * 2 and job["error"]["kind"] == "timeout"
    assert "in sleep" in shared.output(job["id"])


def test_a_timeout_ends_a_whole_tree_that_ignores_term_and_sits_in_c(shared):
    code = """
import ctypes, subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(os.getpid(), subprocess.Popen(["setsid", "sleep", "600"]).pid, flush=True)
ctypes.PyDLL(None).sleep(600)
"""
    job = shared.run("stubborn", code)
    pids = shared.output(job["id"]).split()
    assert job["error"]["kind"] == "timeout" and len(pids) == 2 and not any(map(alive, pids))


def test_a_job_whose_worker_dies_runs_again_and_fails_at_the_third_crash(shared):
    assert outcomes(shared.run("crash", 2)) == ["crash", "crash", "succeeded"]
    job = shared.run("crash")
    assert outcomes(job) == ["crash"] * 3 and job["error"]["signal"] == "SIGKILL"
    until(lambda: len(shared.workers()) == 2)


def test_on_crash_fail_never_starts_twice(shared):
    job = shared.run("charge")
    assert (job["state"], outcomes(job)) == ("failed", ["crash"])
