import signal
import time
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from tests.rig import moment, outcomes, until
from tests.torture import gauges
from tests.torture.kills import title_of
from tests.torture.launcher import prefix
from workerd.store.jobs.timers import TIMERS_A_TRANSACTION
from workerd.store.queries.reader import Filter


def starts(site, **queue):
    with site.reader() as reader:
        return sorted(moment(job.started_at) for job in reader.page(Filter(**queue), 1000)[0])


def test_slots_cap_a_queue_and_cost_the_others_nothing(site):
    site.start(workers=4, queues={"mail": {"slots": 2}})
    ids = [site.submit("hold", str(number), queue="mail") for number in range(5)]
    site.wait_for_count(2, "running")
    assert site.run("echo")["state"] == "succeeded"
    until(lambda: len(site.lines()) >= 2)
    assert sorted(site.lines()) == ["start 0", "start 1"]
    assert 'a slot of the queue "mail"' in site.show(ids[4])["waiting_for"]
    mail = site.json("status")["queues"]["mail"]
    assert mail.items() >= {"state": "full", "slots": 2, "slots_in_use": 2, "depth": 3}.items()
    assert mail["oldest_seconds"] > 0
    assert site.metric("workerd_queue_depth", queue="mail") == 3
    assert site.metric("workerd_queue_oldest_seconds", queue="mail") > 0
    site.release()
    site.wait_for_count(6)


def test_one_slot_runs_even_the_shortest_jobs_one_at_a_time_in_order(site):
    site.start(workers=3, queues={"default": {"slots": 1}})
    site.drop([{"task": "mark", "args": str(number)} for number in range(200)])
    site.wait_for_count(200)
    assert site.lines() == [str(number) for number in range(200)]


def test_a_rate_caps_starts_over_a_restart_and_costs_the_others_nothing(site):
    site.start(queues={"slow": {"rate": "1/h"}, "steady": {"rate": "20/s"}})
    first, second = (site.submit("echo", queue="slow") for _ in range(2))
    site.wait(first)
    site.stop()
    site.start()
    began = time.time()
    site.drop([{"task": "echo", "queue": "steady"}] * 11)
    site.wait_for_count(12)
    assert all(at >= began + n * 0.05 - 0.01 for n, at in enumerate(starts(site, queue="steady")))
    assert 'the rate of the queue "slow"' in site.show(second)["waiting_for"]
    assert site.json("status")["queues"]["slow"]["state"] == "limited"


def test_a_job_that_is_lined_up_and_taken_back_keeps_its_turn_of_the_rate(site):
    site.start(workers=1, queues={"lessons": {}, "slow": {"rate": "1/h"}})
    site.drop([{"task": "evaluate", "args": "pass", "queue": "lessons"}] * 20)
    site.wait_for_count(20)
    rated = [{"id": id, "task": "evaluate", "args": "pass", "queue": "slow"} for id in "ab"]
    site.drop([{"task": "evaluate", "args": "time.sleep(0.3)"}, *rated])
    assert site.wait("a")["state"] == "succeeded"
    site.run("echo")
    assert 'the rate of the queue "slow"' in site.show("b")["waiting_for"]


def test_a_flood_in_one_queue_does_not_starve_another(site):
    site.start(queues={"other": {}})
    site.drop([{"task": "sleep", "args": 0.005, "priority": 9}] * 30_000)
    site.wait_for_count(10)
    site.drop([{"id": f"o{n}", "task": "echo", "queue": "other"} for n in range(100)])
    site.wait("o99")
    assert site.counts()["succeeded"] < 5000


def test_each_queue_of_long_jobs_gets_some_of_the_workers_that_come_free(site):
    # Under a name of their own, since the first jobs end so soon that their task counts as short.
    site.start({"first": {"call": "tasks:hold"}}, workers=4, queues={"other": {}})
    site.ask("pause", queue="default", paused=True)
    site.drop([{"task": "first", "args": ["first", "early"], "queue": "other"}] * 4)
    site.wait_for_count(4, "running")
    site.drop([{"task": "hold", "args": q, "queue": q} for q in ["default"] * 50 + ["other"] * 5])
    site.wait_for_count(55, "queued")
    site.ask("pause", queue="default", paused=False)
    site.release("early")
    until(lambda: len(site.lines()) == 12)
    assert {"start default", "start other"} <= set(site.lines())


def test_a_pause_holds_one_queue_over_a_restart(site):
    site.start(queues={"mail": {}})
    site.cli("pause", "mail")
    id = site.submit("echo", queue="mail")
    site.wait(id, "queued")
    site.stop()
    assert site.start().run("echo")["state"] == "succeeded"
    assert "paused" in site.show(id)["waiting_for"]
    assert site.metric("workerd_queue_paused", queue="mail") == 1
    assert 'did you mean "mail"' in site.cli("resume", "mial", status=2).stderr
    site.cli("resume", "mail")
    assert site.wait(id)["state"] == "succeeded"


def test_no_job_starts_once_a_pause_has_been_answered(site):
    site.start(queues={"mail": {}})
    site.drop([{"task": "sleep", "args": 0.002, "queue": "mail"}] * 1000)
    until(lambda: site.counts()["succeeded"] > 100)
    site.ask("pause", queue="mail", paused=True)
    paused_at = time.time()
    until(lambda: not site.json("status")["queues"]["mail"]["slots_in_use"])
    # Each of the two workers may just have been handed its job.
    assert sum(start > paused_at for start in starts(site, state="succeeded")) <= 2
    site.ask("pause", queue="mail", paused=False)
    site.wait_for_count(1000)


def test_a_limit_that_a_reload_brings_holds_for_jobs_that_were_lined_up(site):
    site.start()
    job = {"task": "evaluate", "args": "mark(os.getpid()); time.sleep(0.002)"}
    site.drop([job] * 20_000)
    site.wait_for_count(100)
    old = set(map(str, site.workers()))
    site.configure(queues={"default": {"rate": "1/h"}}).ask("reload")
    until(lambda: set(site.lines()) - old, what="a job to start on a new worker")
    until(lambda: not site.json("status")["queues"]["default"]["slots_in_use"])
    assert sum(pid not in old for pid in site.lines()) == 1


def test_a_job_that_expires_while_it_is_lined_up_does_not_start(site):
    """The job before it stops the master, so that only the worker can notice."""
    site.start(workers=1)
    site.drop([{"task": "evaluate", "args": "pass"}] * 100)
    site.wait_for_count(100)  # now they are known to be short, and are lined up
    [worker], expires = site.workers(), time.time() + 1
    outlast = f"""
os.kill({site.process.pid}, signal.SIGSTOP)
while time.time() < {expires} + 0.05: time.sleep(0.01)
mark("first")
"""
    late = {"id": "late", "task": "evaluate", "args": "mark('late')", "expires_at": expires}
    site.drop([{"task": "evaluate", "args": outlast}, late])
    until(lambda: site.lines() and title_of(worker).startswith("async_worker: idle"))
    site.process.send_signal(signal.SIGCONT)
    assert site.wait("late")["state"] == "expired"
    assert site.lines() == ["first"]


def test_a_cancel_answers_with_what_became_of_jobs_that_were_lined_up(site):
    site.start(workers=1)
    ids = [f"j{number}" for number in range(10_000)]
    site.drop([{"id": id, "task": "sleep", "args": 0.001} for id in ids])
    site.wait_for_count(100)
    answer = site.ask("cancel", ids=ids)
    assert site.counts()["queued"] == 0
    until(lambda: not site.counts()["running"])
    # One that is stored as running may still end by itself before the signal comes.
    assert len(answer["done"]) - site.counts()["cancelled"] in (0, 1)
    assert sorted([*answer["done"], *answer["skipped"]]) == sorted(ids)


def test_a_cancel_of_queued_jobs_spares_one_that_has_started_since_it_was_listed(site):
    site.start(workers=1)
    ids = [site.submit("hold"), site.submit("echo")]
    site.wait(ids[0], "running")
    site.wait(ids[1], "queued")
    assert site.ask("cancel", ids=ids, state="queued")["done"] == ids[1:]
    site.release()
    assert site.wait(ids[0])["state"] == "succeeded"


def test_higher_priority_starts_first_and_equals_in_order(site):
    site.start({"urgent": {"call": "tasks:mark", "priority": 7}}, workers=1)
    site.wait(site.submit("hold"), "running")
    priorities = {"a": 0, "b": "5", "c": -1, "d": 5, "e": None}
    ids = [site.submit("mark", name, priority=each) for name, each in priorities.items()]
    site.wait(site.submit("urgent", "f"), "queued")
    assert site.show(ids[0])["waiting_for"] == "a free worker"
    site.release()
    site.wait_for_count(7)
    assert "".join(site.lines()[2:]) == "fbdaec"


def test_an_urgent_job_overtakes_a_backlog(site):
    site.start()
    site.drop([{"task": "sleep", "args": 0.01}] * 10_000)
    site.wait_for_count(20)
    job = site.run("echo", priority=1)
    stored, started = moment(job["created_at"]), moment(job["started_at"])
    site.stop()
    overtaken_by = [at for at in starts(site, state="succeeded") if stored < at < started]
    assert len(overtaken_by) < 50 and site.counts()["queued"] > 9000


def test_no_job_waits_behind_a_busy_worker_while_another_is_idle(site):
    site.start()
    site.drop([{"task": "sleep", "args": 0}] * 500)  # it learns that these are short
    site.wait_for_count(500)
    site.drop([{"task": "sleep", "args": 600}, *[{"task": "sleep", "args": 0}] * 500])
    site.wait_for_count(1000)


def test_jobs_keep_their_order_when_a_new_task_first_turns_out_to_be_slow(site):
    site.start(workers=4)
    seconds = [600 if n % 200 == 199 else 0 for n in range(3000)]
    site.drop([{"id": n, "task": "sleep", "args": each} for n, each in enumerate(seconds)])

    def states():
        with site.reader() as reader, reader.db.reading():
            return {int(id): state for id, state in reader.db.rows("SELECT id, state FROM jobs")}

    def slow_ones_running():
        return [n for n, state in sorted(states().items()) if seconds[n] and state == "running"]

    until(lambda: len(slow_ones_running()) == 4)
    assert slow_ones_running() == [199, 399, 599, 799]
    until(lambda: all(seconds[n] or s == "succeeded" for n, s in states().items() if n < 700), 10)


def test_jobs_that_go_back_to_the_store_are_not_passed_by_a_claim_under_way(site):
    site.start(workers=4, prefix=prefix("slow_claims:0.04"))
    codes = [f"mark({n}); time.sleep({600 if n in (199, 399, 599) else 0})" for n in range(3000)]
    site.drop([{"task": "evaluate", "args": code} for code in codes])
    site.wait_for_count(2997)
    started = list(map(int, site.lines()))
    on_the_last_worker = started[max(map(started.index, (199, 399, 599))) :]
    late = [n for n in on_the_last_worker if n > 900]
    assert late == sorted(late)


def test_a_delayed_job_starts_no_sooner_than_its_time(shared):
    due = time.time() + 0.5
    forms = {"delay": "500ms"}, {"run_at": due}, {"run_at": str(datetime.fromtimestamp(due, UTC))}
    for id in [shared.submit("echo", **form) for form in forms]:
        assert moment(shared.wait(id)["started_at"]) >= due - 0.02
    far = shared.wait(shared.submit("echo", delay="3600"), "scheduled")
    assert far["waiting_for"].startswith("its time")
    assert moment(far["due_at"]) == pytest.approx(moment(far["created_at"]) + 3600, abs=20)
    assert shared.run("echo", run_at="2020-01-01T00:00:00Z")["state"] == "succeeded"


def test_a_delay_counts_from_the_drop_and_survives_a_restart(site):
    id, dropped = site.submit("echo", delay="1h"), time.time()
    site.start().wait(id, "scheduled")
    site.stop()
    assert moment(site.start().show(id)["due_at"]) == pytest.approx(dropped + 3600, abs=0.1)


def test_a_job_that_cannot_start_in_time_expires_but_one_that_has_started_goes_on(site):
    site.start(workers=1)
    holder = site.submit("hold", lock="k", expires_in=2)
    expires = moment(site.wait(holder, "running")["created_at"]) + 2
    waits = {}, {"lock": "k"}, {"after": holder}, {"delay": 0.1}
    ids = [site.submit("mark", "late", expires_in=0.2, reply=True, **wait) for wait in waits]
    ids.append(site.submit("mark", "late", expires_at="2020-01-01T00:00:00Z", reply=True))
    ids.append(site.submit("mark", "late", expires_at=expires, reply=True))
    assert [site.reply(id)["state"] for id in ids] == ["expired"] * 6
    site.release()
    assert outcomes(site.wait(holder)) == ["succeeded"] and "late" not in site.lines()


def test_a_retry_with_no_back_off_does_not_start_after_the_expiry(site):
    site.start({"evaluate": {"retries": 1, "backoff": 0}})
    expires = time.time() + 1
    code = f"time.sleep(max(0, {expires} - time.time())); 1 / 0"
    job = site.run("evaluate", code, expires_at=expires)
    assert job["state"] == "expired" and job["attempts"] <= 1


def test_none_starts_of_more_expired_jobs_than_one_transaction_ends(site):
    site.start().ask("pause", queue="default", paused=True)
    count, expires = 3 * TIMERS_A_TRANSACTION, time.time() + 1.5
    site.drop([{"task": "mark", "args": "late", "expires_at": expires}] * count)
    until(lambda: sum(site.counts().values()) == count)
    site.stop()
    site.cli("resume", "default")
    until(lambda: time.time() > expires)
    site.start()
    until(lambda: not site.counts()["queued"])
    assert site.counts()["expired"] == count and not site.lines()


def test_jobs_with_one_lock_run_one_at_a_time_in_order(site):
    site.start(workers=3, queues={"other": {}})
    holder = site.submit("hold", "a", lock="k")
    second = site.submit("hold", "b", lock="k", queue="other")
    site.drop([{"task": "mark", "args": str(n), "lock": "k", "priority": n} for n in range(50)])
    assert site.run("echo", lock="another")["state"] == "succeeded"
    assert site.show(second)["waiting_for"] == f'the lock "k", held by job {holder}'
    site.release()
    site.wait_for_count(53)
    assert site.lines() == ["start a", "end a", "start b", "end b", *map(str, range(50))]


@pytest.mark.parametrize("limit", [{"lock": "k"}, {"queue": "single"}], ids=["lock", "slot"])
def test_kill_9_of_the_master_and_a_restart_at_once_neither_leak_nor_exceed(site, limit):
    script = "trap '' TERM HUP; echo in >> ledger; while [ ! -e gate ]; do sleep 0.01; done"
    alone = {"command": ["setsid", "-w", "flock", "-n", "witness", "sh", "-c", script]}
    site.start({"alone": alone}, queues={"single": {"slots": 1}})
    ids = [site.submit("alone", **limit) for _ in range(3)]
    site.wait(ids[0], "running")
    until(site.lines)
    site.kill()
    site.start()
    until(lambda: len(site.lines()) == 2)
    site.release()
    assert [site.wait(id)["state"] for id in ids] == ["succeeded"] * 3


def test_a_lock_passes_on_however_its_holder_ends_and_not_between_retries(site):
    site.start({"flaky": {"retries": 1, "backoff": 0.1}, "sleep": {"timeout": 0.05}})
    tasks = ("boom", None), ("crash", None), ("sleep", 60), ("flaky", 1), ("echo", None)
    jobs = [site.wait(id) for id in [site.submit(*task, lock=7) for task in tasks]]
    assert [job["state"] for job in jobs] == ["failed"] * 3 + ["succeeded"] * 2
    assert all(a["finished_at"] <= b["history"][0]["started_at"] for a, b in pairwise(jobs))


def test_a_job_with_the_same_unique_key_is_merged_until_the_first_starts(site):
    site.start()
    site.ask("pause", queue="default", paused=True)
    first = site.submit("hold", {"name": "u", "gate": "gate"}, unique="k")
    merged = site.submit("hold", {"gate": "gate", "name": "u"}, unique="k", reply=True)
    other_task = site.submit("echo", unique="k")
    assert first in site.refusal({"task": "hold", "args": {"name": "v"}, "unique": "k"})
    assert first in site.show(merged)["waiting_for"]
    site.ask("pause", queue="default", paused=False)
    site.wait(first, "running")
    later = site.submit("hold", {"name": "u", "gate": "gate"}, unique="k")
    site.wait(later, "running")
    site.release()
    assert site.reply(merged).items() >= {"state": "succeeded", "merged_into": first}.items()
    assert [site.wait(id)["merged_into"] for id in (later, other_task)] == [None, None]
    assert site.lines().count("start u") == 2


def test_a_merged_job_leads_to_the_result_the_error_and_the_log(shared):
    for code, field in (("print('hi'); result = 5", "result"), ("print('hi'); 1 / 0", "error")):
        job = {"task": "evaluate", "args": code, "unique": field}
        shared.drop([{**job, "id": f"{field}1"}, {**job, "id": f"{field}2"}])
        first, merged = shared.wait(f"{field}1"), shared.wait(f"{field}2")
        assert merged[field] and (merged[field], merged["state"]) == (first[field], first["state"])
        assert shared.output(merged["id"]) == "hi\n"


def test_the_master_does_not_keep_the_large_arguments_of_all_jobs_that_run_at_once(site):
    site.start({"wide": {"call": "tasks:nap", "concurrency": 40}}, limits={"job": "8MB"})
    site.cli("pause")
    for number in range(40):
        site.submit("wide", [60, " " * 6_000_000])
        site.wait_for_count(number + 1, "queued")
    site.cli("resume")
    site.wait_for_count(40, "running")
    assert gauges.megabytes(site.process.pid, "VmHWM") < 240


def test_a_job_that_runs_again_goes_behind_a_waiting_one_that_needs_other_workers(site):
    again = {"call": "tasks:evaluate", "retries": 3, "backoff": 0}
    tasks = {"again": again, "shared": {"call": "tasks:nap", "concurrency": 5}}
    site.start(tasks, queues={"default": {"slots": 1}})
    shared = {"task": "shared", "args": [0, "open('ledger', 'a').write('async\\n')"]}
    site.drop([{"task": "again", "args": "mark('try'); 1 / 0"}, shared])
    site.wait_for_count(1, "failed")
    assert site.lines() == ["try", "async", "try", "try", "try"]
