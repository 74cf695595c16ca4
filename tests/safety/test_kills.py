"""kill -9 loses nothing and doubles nothing. `make torture` has the long form."""

import os
import re
import signal
import threading
import time

import pytest

from tests.rig import alive, outcomes, tree, until
from tests.torture import kills, launcher, ledger
from tests.web.rig import Api


def work(name, task="work", **args):
    return {"task": task, "args": {"name": name, **args}}


def test_one_kill_of_each_kind_under_mixed_load_loses_nothing(site):
    assert kills.run(site, len(kills.VICTIMS), seed=1, with_php=False)["jobs"] > 0


def test_the_audit_notices_each_limit_that_the_daemon_does_not_know(site):
    ledger.install(site).start(ledger.TASKS, workers=4)
    holders = [work(f"held{number}", seconds=3600, lock="k", slots=2) for number in range(3)]
    paced = [work(f"paced{number}", rate=2) for number in range(100)]
    site.drop([*holders, *paced, work("late", start_by=0)])
    site.wait_for_count(101)
    until(lambda: sum(line.startswith("start held") for line in site.lines()) == 3)
    with pytest.raises(AssertionError) as audit:
        ledger.audit(site, {}, [])
    for fault in ("holders of a lock", "more jobs than slots", "than the rate", "after its expiry"):
        assert fault in str(audit.value)


def test_killing_a_worker_the_master_and_everything_amid_10000_jobs_loses_none(site):
    ledger.install(site).start(ledger.TASKS)
    jobs = [work(f"n{number}", seconds=0.001 * (number % 5 == 0)) for number in range(10_000)]
    for start in range(0, len(jobs), 100):
        site.drop(jobs[start : start + 100])
    done = []
    for victim, goal in (("worker", 1000), ("master", 3000), ("all", 5000)):
        until(lambda goal=goal: (site.folder / "ledger").stat().st_size > goal * 60)
        if victim == "worker":
            os.kill(pid := site.workers()[0], signal.SIGKILL)
            done.append(ledger.Kill(time.monotonic() + 1, {pid}))
            continue
        site.kill(everything=victim == "all")
        until(lambda: not kills.strays(site))
        assert site.counts()["succeeded"] < len(jobs)
        done.append(ledger.Kill(time.monotonic(), {int(e.split()[2]) for e in site.lines()}))
        site.start()
    ledger.drain(site)
    ledger.audit(site, {job["args"]["name"]: "work" for job in jobs}, done)
    assert site.counts()["succeeded"] == len(jobs)


def die_and_recover(site, step, *faults):
    ledger.install(site).configure(ledger.TASKS)
    jobs = [work("a"), work("b"), work("c", "once"), {**work("d"), "reply": True, "id": "d"}]
    for job in jobs:
        site.drop(job)
    site.drop([work("e"), {"task": "none"}, work("f")], "mixed.json")
    kills.die_at(site, step, 1, *faults)
    until(lambda: not kills.strays(site))
    kill = ledger.Kill(time.monotonic(), {int(line.split()[2]) for line in site.lines()})
    site.start(prefix=launcher.prefix(*faults))
    ledger.drain(site)
    ledger.audit(site, {**dict.fromkeys("abdef", "work"), "c": "once"}, [kill])


@pytest.mark.parametrize("step", launcher.STEPS)
def test_a_kill_at_any_step_loses_nothing_and_accepts_nothing_twice(site, step):
    die_and_recover(site, step)
    assert site.reply("d")["state"] == "succeeded"
    copies = [file for file in site.rejected.glob("mixed*") if file.suffix != ".reason"]
    assert {file.read_text() for file in copies} == {'{"task": "none"}\n'}


def test_without_the_claim_step_a_kill_accepts_jobs_twice(site):
    with pytest.raises(AssertionError, match="accepted twice"):
        die_and_recover(site, "after commit", "no_claim")


def test_a_lone_job_that_ran_before_its_commit_keeps_its_id_after_a_kill(site):
    site.start(prefix=launcher.prefix("die:after commit:1"))
    site.drop({"task": "mark", "args": "lone"})
    assert site.process.wait(30) == -signal.SIGKILL
    site.start()
    ledger.drain(site)
    assert site.counts()["succeeded"] == 1


def test_a_file_of_many_commits_goes_on_after_a_kill_with_each_bad_job_noted_once(site):
    lines = [
        b'{"task": "%s", "args": "%0300d"}\n' % (b"echo" if n % 97 else b"none", n)
        for n in range(1, 10_000)
    ]
    bad = [line for line in lines if b"none" in line]
    site.configure(log={"level": "warning"}).drop(b"".join(lines), "big.jsonl")
    kills.die_at(site, "before commit", 2)
    kills.die_at(site, "bad jobs noted", 2)
    site.start()
    assert site.reason("big.jsonl").count("unknown task") == len(bad)
    ledger.drain(site)
    assert (site.rejected / "big.jsonl").read_bytes() == b"".join(bad)
    assert site.counts()["succeeded"] == len(lines) - len(bad)


def doubt_a_commit(site, *faults):
    trigger = site.folder / "misreport"
    site.start(prefix=launcher.prefix(f"misreport:{trigger}", *faults), workers=3)
    site.drop([{"id": "held", "task": "hold"}, {"task": "echo"}])
    site.wait("held", "running")
    site.wait_for_count(1)
    trigger.touch()
    site.drop([{"task": "mark", "args": name} for name in "ab"])
    until(lambda: [site.counts()[state] for state in ("succeeded", "running")] == [3, 1])
    assert not trigger.exists()
    assert [worker["job"] for worker in site.status()["workers"]].count("held") == 1, "ran twice"
    site.release()
    ledger.drain(site)
    assert sorted(site.lines()) == ["a", "b", "end held", "start held"]


def test_a_commit_that_reports_an_error_but_went_through_doubles_nothing(site):
    doubt_a_commit(site)
    assert site.counts()["succeeded"] == 4


def test_without_the_attempt_token_such_a_commit_starts_a_running_job_again(site):
    with pytest.raises(AssertionError, match="ran twice"):
        doubt_a_commit(site, "no_token")


def test_a_killed_template_is_replaced_and_the_running_job_is_not_disturbed(site):
    site.start({"hold": {"on_crash": "fail"}})
    held = site.submit("hold")
    until(site.lines)
    [template] = kills.titled(site, "workerd: template")
    os.kill(template, signal.SIGKILL)
    until(lambda: set(kills.titled(site, "workerd: template")) - {template})
    assert site.run("echo", 1)["result"] == 1
    site.release()
    assert outcomes(site.wait(held)) == ["succeeded"]


def test_on_crash_fail_outlasts_a_reload_that_drops_it(site):
    site.start({"hold": {"on_crash": "fail"}})
    held = site.submit("hold")
    until(site.lines)
    site.configure().ask("reload")
    os.kill(site.show(held)["pid"], signal.SIGKILL)
    assert site.wait(held)["error"]["kind"] == "crash"
    assert site.lines() == ["start held"]


def test_a_crash_fails_none_of_the_instant_at_most_once_jobs_that_were_held_behind_it(site):
    site.start({"evaluate": {"on_crash": "fail"}})
    codes = [f"mark({n})" + "; os._exit(1)" * (n % 100 == 99) for n in range(500)]
    site.drop([{"task": "evaluate", "args": code} for code in codes])
    site.wait_for_count(495)
    site.wait_for_count(5, "failed")
    assert sorted(map(int, site.lines())) == list(range(500))


def test_jobs_taken_back_by_reloads_start_once(site):
    ledger.install(site).start({**ledger.TASKS, "passing": {"call": "tasks:echo"}})
    sent = {f"n{number}": ("once", "work", "work")[number % 3] for number in range(600)}
    site.drop([work(name, task, seconds=0.002) for name, task in sent.items()])
    for _ in range(4):
        site.ask("reload")
    ledger.drain(site)
    assert ledger.audit(site, sent, [])["reruns"] == 0


def test_a_reload_that_removes_a_task_fails_its_lined_up_jobs_and_no_worker(site):
    site.start({"passing": {"call": "tasks:sleep"}})
    site.drop([{"task": "passing", "args": 0.002}] * 5000)
    site.wait_for_count(100)
    site.configure().ask("reload")
    ledger.drain(site)
    assert site.counts()["failed"] > 0
    assert site.metric("workerd_worker_restarts_total", reason="crash") == 0


def test_a_stopped_worker_holds_up_no_callback(site):
    address = f"127.0.0.1:{site.port}"  # the daemon's own, which refuses every POST
    site.start(outbound={"allow": [address]})
    first = site.run("echo", callback=f"http://{address}/")["id"]
    until(lambda: site.show(first)["callbacks"][0]["state"] == "scheduled")
    [sender] = site.workers(pool="workerd")
    os.kill(sender, signal.SIGSTOP)
    second = site.run("echo", callback=f"http://{address}/")["id"]
    until(lambda: site.show(second)["callbacks"][0]["state"] == "scheduled")
    assert len(site.workers(pool="workerd")) == 2


def test_a_restart_waits_for_a_web_process_that_was_still_starting(site):
    api = Api(site)
    site.launch()
    title = re.compile(r"workerd(\.web\.process|: web)")
    [web] = until(lambda: [p for p in tree(site.process.pid) if title.search(kills.title_of(p))])
    os.kill(web, signal.SIGSTOP)
    site.kill()
    threading.Timer(1, lambda: alive(web) and os.kill(web, signal.SIGCONT)).start()
    assert api.start().get("/status").status == 200
