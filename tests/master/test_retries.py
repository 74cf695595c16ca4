from itertools import pairwise

import pytest

from tests.rig import alive, moment, outcomes, until

CATALOG = {
    "tasks": {
        "flaky": {"retries": 2, "backoff": "100ms"},
        "evaluate": {"backoff": 0},
        "patient": {"call": "tasks:evaluate", "retries": 2, "backoff": "1h"},
        "sleep": {"timeout": "50ms", "retries": 1, "backoff": 0},
        "charge": {"call": "tasks:crash", "on_crash": "fail", "retries": 5},
        "stubborn": {"call": "tasks:evaluate", "timeout": 1},
        "choosy": {
            "call": "tasks:evaluate",
            "retries": 1,
            "backoff": 0,
            "retry_on": ["LookupError", "subprocess:SubprocessError"],
        },
        "slow": {"call": "tasks:sleep", "timeout": "50ms", "retries": 1, "retry_on": ["KeyError"]},
        "nap": {"concurrency": 2, "retries": 0},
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


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        ("KeyError", 2),
        ("__import__('subprocess').TimeoutExpired('x', 1)", 2),
        ("ExceptionGroup('', [KeyError(), IndexError()])", 2),
        ("workerd.Retry", 2),
        ("ValueError", 1),
        ("ExceptionGroup('', [KeyError(), ValueError()])", 1),
    ],
)
def test_retry_on_retries_only_what_it_lists(shared, error, attempts):
    assert outcomes(shared.run("choosy", f"raise {error}")) == ["failed"] * attempts


def test_retry_on_leaves_out_a_timeout_unless_it_lists_that(shared):
    assert outcomes(shared.run("slow", 60)) == ["timeout"]


SNOOZE = """
import workerd
try:
    if workerd.current_job().attempt < 4:
        raise workerd.Snooze("20ms")
except Exception:
    pass
"""


@pytest.mark.parametrize("task", ["patient", "nap"])
def test_snooze_waits_and_spends_no_retry(shared, task):
    job = shared.run(task, {"code": SNOOZE})
    assert (outcomes(job), job["error"]) == (["yielded"] * 3 + ["succeeded"], None)
    first, second = job["history"][:2]
    assert moment(second["started_at"]) - moment(first["finished_at"]) >= 0.019


def test_snooze_with_no_delay_waits_for_the_backoff_and_expiry_ends_it(shared):
    job = shared.wait(shared.submit("patient", "raise workerd.Snooze"), "scheduled")
    assert moment(job["due_at"]) - moment(job["created_at"]) >= 3600
    assert job["waiting_for"].startswith("its time")
    tried = shared.cli("try", "patient", "code=raise workerd.Snooze", status=1)
    assert "it asked to go on later" in tried.stderr
    assert shared.run("patient", "raise workerd.Snooze(0.05)", expires_in=0.3)["state"] == "expired"


def test_a_job_goes_on_with_the_args_that_it_left_and_keeps_its_own_on_record(shared):
    last = "result = workerd.current_job().attempt; 1 / (result - 3)"
    second = f"raise workerd.Snooze(0, args=[{last!r}])"
    first = {"code": f"raise workerd.Retry(args={{'code': {second!r}}}) # {'x' * 3000}"}
    job = shared.run("evaluate", first)
    assert outcomes(job) == ["failed", "yielded", "failed"] and job["args"] == first
    shared.ask("retry", ids=[job["id"]])
    shared.submit("evaluate", first, id=job["id"], reply=True)
    assert shared.reply(job["id"])["result"] == 4


@pytest.mark.parametrize("args", ["{'cod': 1}", "[object()]", "[{1}]"])
@pytest.mark.parametrize("kind", ["Retry", "Snooze"])
def test_args_that_the_next_attempt_could_not_use_fail_the_job(shared, kind, args):
    job = shared.run("patient", f"raise workerd.{kind}(args={args})")
    assert outcomes(job) == ["failed"] and "next attempt cannot be used" in job["error"]["message"]


def test_retry_on_is_refused_for_a_command_and_as_a_default_passes_it_over(site):
    site.configure({"shell": {"command": ["false"], "retry_on": ["OSError"]}})
    assert "tasks.shell.retry_on: it has no effect" in site.cli("check", status=2).stderr
    defaults = {"retries": 1, "backoff": 0, "retry_on": ["OSError"]}
    site.start({"shell": {"command": ["false"]}}, defaults=defaults)
    attempts = [site.run(*job)["attempts"] for job in (["shell"], ["boom"], ["flaky", 1])]
    assert attempts == [2, 1, 2]
