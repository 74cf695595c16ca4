"""What the metrics and the log say about jobs."""

import json
import re
import signal

from tests.rig import until


def test_every_series_that_the_catalog_implies_starts_at_zero(site):
    site.start(queues={"mail": {}})
    reasons = ("crash", "timeout", "cancel", "max_jobs", "max_memory", "reload")
    zeros = [
        *[("worker_restarts_total", {"reason": reason}) for reason in reasons],
        ("workers", {"state": "busy"}),
        ("task_duration_seconds_count", {"task": "boom"}),
        ("task_wait_seconds_count", {"queue": "mail"}),
        ("attempts_total", {"task": "boom", "outcome": "failed"}),
        ("queue_depth", {"queue": "mail"}),
        ("queue_oldest_seconds", {"queue": "default"}),
        ("spool_rejected_total", {}),
    ]
    assert [site.metric(f"workerd_{name}", **labels) for name, labels in zeros] == [0] * len(zeros)
    assert (
        site.metric("workerd_workers", state="idle") == site.metric("workerd_workers_target") == 2
    )
    assert site.get("/healthz") == (200, "ok\n") and site.get("/other")[0] == 404


def test_metrics_count_each_attempt_and_take_no_label_from_a_job(site):
    site.start({"slow": {"call": "tasks:sleep", "timeout": 0.05}})
    site.refusal({"task": "caller-text", "queue": "caller-text"})
    for task, args in (("sleep", 0.06), ("boom", "caller-text"), ("crash", 1), ("slow", 60)):
        site.run(task, args)
    held = site.wait(site.submit("hold"), "running")["id"]
    assert site.metric("workerd_workers", state="busy") == 1
    site.ask("cancel", ids=[held])
    site.wait(held)
    ends = {"sleep": "succeeded", "boom": "failed", "crash": "crash", "slow": "timeout"}
    for task, outcome in {**ends, "hold": "cancelled"}.items():
        assert site.metric("workerd_attempts_total", task=task, outcome=outcome) == 1
    for reason in ("crash", "timeout", "cancel"):
        assert site.metric("workerd_worker_restarts_total", reason=reason) == 1
    assert site.metric("workerd_task_duration_seconds_sum", task="sleep") >= 0.06
    assert site.metric("workerd_task_duration_seconds_bucket", task="sleep", le="0.05") == 0
    assert site.metric("workerd_task_wait_seconds_count", queue="default") == 6
    assert "caller-text" not in site.get("/metrics")[1]


def test_a_log_line_has_the_job_task_pid_and_duration_and_no_caller_can_forge_one(site):
    good, bad = site.start().run("echo"), site.run("boom", "\nforged \x1b[31m")
    site.stop()
    for job, message in ((good, "info job succeeded"), (bad, "warning attempt ended")):
        facts = f"job={job['id']} task={job['task']} pid={job['pid']} duration=0"
        assert f"Z {message} {facts}" in site.log()
    assert all(re.match(r"\d{4}-", line) and line.isprintable() for line in site.log().splitlines())


def test_the_log_can_be_json_and_usr1_reopens_its_file(site):
    site.start(log={"file": "w.log", "format": "json"})
    file = site.folder / "w.log"
    old = file.rename(site.folder / "w.log.1")
    site.process.send_signal(signal.SIGUSR1)
    until(file.exists)
    job = site.run("echo")
    site.stop()
    entries = [json.loads(line) for line in file.read_text().splitlines()]
    wanted = {"level": "info", "job": job["id"], "task": "echo", "pid": job["pid"]}
    assert any(wanted.items() <= entry.items() for entry in entries)
    assert job["id"] not in old.read_text()


def test_under_the_journal_a_line_starts_with_its_priority(site):
    (site.folder / "run.log").touch()
    stream = (site.folder / "run.log").stat()
    site.start(env={"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}).run("boom")
    site.stop()
    assert site.log().startswith("<6>workerd is ready") and "\n<4>job failed" in site.log()
