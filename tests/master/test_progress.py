"""Health follows progress: it names real stalls, recovers, and is silent about rightful waits."""

import time

import pytest

from tests.rig import until
from tests.torture.launcher import prefix

PATIENCE = 0.6
QUICK = f"impatient:{PATIENCE}"
TASKS = {
    "score": {"call": "tasks:echo", "pool": "ml"},
    "true": {"command": ["true"]},
    "nap": {"concurrency": 2},
}
POOLS = {"ml": {"size": {"min": 0, "max": 1}}}


def complaint(site):
    return until(lambda: site.status()["problems"].get("progress"), what="a complaint")


def outwait_patience(site):
    """Silence can only be shown by waiting. The log has every stall that was ever seen."""
    time.sleep(3 * PATIENCE)
    assert site.get("/healthz") == (200, "ok\n")
    assert "jobs do not start" not in site.log()


@pytest.mark.parametrize(
    ("fault", "task", "pool", "why"),
    [
        ("claim_nothing", "echo", "default", "is not being claimed"),
        ("claim_nothing", "score", "ml", "is not being claimed"),
        ("claim_nothing", "nap", "default", "is not being claimed"),
        ("feed_nothing", "true", "default", ""),
        ("never_grow", "score", "ml", ""),
    ],
)
def test_a_stall_is_named_everywhere_and_health_returns_with_progress(site, fault, task, pool, why):
    trigger = site.folder / "stalled"
    trigger.touch()
    faults = prefix(QUICK, f"{fault}:{trigger}")
    site.start(TASKS, workers=1, pools=POOLS, queues={"mail": {}}, prefix=faults)
    id = site.submit(task, queue="mail", delay=0.01)  # so that it gets no head start
    said = complaint(site)
    assert f'task "{task}" in the queue "mail"' in said and f'pool "{pool}"' in said and why in said
    status, text = site.get("/healthz")
    assert status == 503 and text.startswith("progress: a job of") and id not in text
    assert site.metric("workerd_queue_stalled", queue="mail") == 1
    assert site.metric("workerd_queue_stalled") == 1
    assert site.metric("workerd_healthy", part="progress") == 0
    trigger.unlink()
    site.run("echo")
    assert site.wait(id)["state"] == "succeeded"
    until(lambda: site.get("/healthz") == (200, "ok\n"))


def test_a_lost_job_that_seems_to_fill_a_slot_is_a_stall_while_other_work_flows(site):
    trigger = site.folder / "lose"
    trigger.touch()
    site.start(queues={"one": {"slots": 1}}, prefix=prefix(QUICK, f"lose_claims:{trigger}"))
    lost = site.submit("echo", queue="one", delay=0.01)
    until(lambda: not trigger.exists())
    until(lambda: site.run("echo") and site.status()["problems"])
    assert "claimed, but no worker has begun it" in site.cli("status").stdout
    assert site.show(lost)["state"] == "queued"


def test_pauses_slots_rates_and_full_pools_are_no_stall(site):
    queues = {"paused": {}, "one": {"slots": 1}, "slow": {"rate": "1/h"}}
    tasks = TASKS | {"train": {"call": "tasks:hold", "pool": "ml"}}
    tasks["convert"] = {"command": ["true"], "pool": "ml"}
    tasks["fetch"] = {"call": "tasks:nap", "pool": "ml", "concurrency": 2}
    site.start(tasks, workers=3, pools=POOLS, queues=queues, prefix=prefix(QUICK))
    site.ask("pause", queue="paused", paused=True)
    site.drop([{"task": "hold", "queue": "one"}, {"task": "train"}] * 2)
    site.drop([{"task": "fetch", "args": 600}] * 3)
    site.wait_for_count(4, "running")
    site.drop([{"task": "echo", "queue": queue} for queue in queues] * 2 + [{"task": "convert"}])
    site.drop([{"task": "boom"}] * 20)
    site.wait_for_count(20, "failed")
    outwait_patience(site)
    assert site.counts()["queued"] == 9


def test_a_job_behind_a_stream_of_more_urgent_ones_for_one_slot_is_no_stall(site):
    site.start(TASKS, pools=POOLS, queues={"one": {"slots": 1}}, prefix=prefix(QUICK))
    urgent = {"task": "sleep", "args": 0.002, "queue": "one", "priority": 5}
    site.drop([urgent] * 5000 + [{"task": "nap", "queue": "one", "id": "last"}])
    site.wait_for_count(1)
    outwait_patience(site)
    assert site.show("last")["state"] == "queued"


def test_a_tenant_at_its_limit_is_no_stall_and_one_below_it_is(site):
    trigger = site.folder / "stalled"
    queues = {"one": {"per_tenant": {"slots": 1}}, "slow": {"per_tenant": {"rate": "1/h"}}}
    site.start(queues=queues, prefix=prefix(QUICK, f"claim_nothing:{trigger}"))
    site.drop([{"task": "hold", "queue": "one", "tenant": "ann", "id": f"a{n}"} for n in (1, 2)])
    site.drop([{"task": "echo", "queue": "slow", "tenant": "ann", "id": f"b{n}"} for n in (1, 2)])
    site.wait("a1", "running"), site.wait("b1")
    outwait_patience(site)
    assert site.show("a2")["waiting_for"] == 'a slot of its tenant "ann": all 1 are in use'
    assert site.show("b2")["waiting_for"].startswith('the rate of its tenant "ann"')
    trigger.touch()
    site.submit("mark", "x", queue="one", tenant="bob", delay=0.01)
    assert 'task "mark" in the queue "one"' in complaint(site)


def test_a_worker_that_is_slow_to_boot_is_no_stall(site):
    slow = "import os, time\nwhile os.path.exists('slow'): time.sleep(0.01)\ndef run(): pass\n"
    (site.folder / "model.py").write_text(slow)
    pools = {"ml": {"size": {"min": 0, "max": 4}, "idle_timeout": 0.1}}
    site.start({"score": {"call": "model:run", "pool": "ml"}}, pools=pools, prefix=prefix(QUICK))
    until(lambda: not site.workers(pool="ml"))
    (site.folder / "slow").touch()
    id = site.wait(site.submit("score"), "queued")["id"]
    outwait_patience(site)
    assert site.show(id)["state"] == "queued"


@pytest.mark.parametrize(
    ("task", "outcome", "words"),
    [({"call": "tasks:sleep", "timeout": 0.05}, "timeout", "timed out"),
     ({"call": "tasks:crash", "on_crash": "fail"}, "crash", "crashed")],
)  # fmt: skip
def test_a_pool_whose_jobs_keep_dying_is_named_until_one_runs_to_its_end(
    site, task, outcome, words
):
    site.start(TASKS | {"bad": task | {"pool": "ml"}}, workers=1, pools=POOLS)
    for _ in range(5):
        assert site.get("/healthz")[0] == 200
        site.run("bad", 60)
    site.run("echo")  # in another pool
    assert complaint(site).endswith(f'in the pool "ml" ran to its end: 5 of "bad" {words}')
    assert site.metric("workerd_pool_failing", pool="ml", outcome=outcome) == 1
    assert site.metric("workerd_pool_failing") == 1
    site.run("score")
    assert site.get("/healthz")[0] == 200


def test_a_streak_that_has_stopped_growing_is_no_longer_reported(site):
    site.start({"sleep": {"timeout": 0.05}}, prefix=prefix("impatient:2"))
    site.drop([{"task": "sleep", "args": 60}] * 8)
    assert "timed out" in complaint(site)
    until(lambda: site.get("/healthz")[0] == 200)


def test_one_bad_job_or_one_death_among_async_jobs_does_not_blame_the_pool(site):
    tasks = {"sleep": {"timeout": 0.02, "retries": 5, "backoff": 0}}
    site.start(tasks | {"nap": {"concurrency": 10, "on_crash": "fail"}}, workers=1)
    assert site.run("sleep", 60)["attempts"] == 6
    site.drop([{"task": "nap", "args": 600}] * 9)
    site.wait_for_count(9, "running")
    site.run("nap", [0, "os._exit(1)"])
    site.wait_for_count(11, "failed")
    assert site.get("/healthz") == (200, "ok\n")
