"""Workers keep the same promises in Python, PHP and Node."""

import json
import os
import signal
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.rig import Site, alive, moment, outcomes, until
from tests.system.languages import NODE, PHP, PYTHON

NAMES = "echo about process say boom again snooze infinite hold crash leave delegate"


@pytest.fixture(scope="module", params=[PYTHON, PHP, NODE], ids=["python", "php", "node"])
def language(request):
    return request.param


@pytest.fixture(scope="module")
def app(language, tmp_path_factory):
    tasks = {name: language.task(name) for name in NAMES.split()}
    tasks |= {
        "fixed": language.task("echo", args={"fixed": "f"}),
        "refuse": language.task("refuse", retries=3),
        "brief": language.task("hold", timeout=0.3),
        "units": language.task("units", slice=1e-6),
        "counted": language.task("process", pool="limited"),
        "grow": language.task("grow", pool="limited"),
    }
    limited = language.pool(size={"min": 0, "max": 1}, max_jobs=2, max_memory="150MB")
    with closing(language.install(Site(tmp_path_factory.mktemp("app")))) as site:
        yield site.start(tasks, workers=1, pools={"app": language.pool(), "limited": limited})


def pid_of(app):
    return app.run("process")["result"]["pid"]


def hold(app, gate, task="hold"):
    """The job's id, and the pid of the process that runs it."""
    id = app.submit(task, {"gate": gate})
    return id, int(until(lambda: app.lines(f"{gate}.pids"))[0])


@pytest.mark.parametrize(
    "value",
    [None, False, 0, -1.5, "", "é\0\r\n\u2028😀\\", [[1], {"a": None}], "é" * 1_000_000],
    ids=lambda value: repr(value)[:12],
)
def test_values_come_back_as_they_went_in(app, value):
    job = app.run("echo", {"value": value})
    assert (job["state"], job["result"]) == ("succeeded", value)


def test_arguments_may_be_written_over_many_lines(app):
    job = {"id": "pretty", "task": "echo", "args": {"value": [1, 2]}}
    app.drop(json.dumps(job, indent=2).replace("\n", "\r\n"))
    assert app.wait("pretty")["result"] == [1, 2]


def test_fixed_arguments_are_added(app):
    assert app.run("fixed", {"value": 1})["result"] == [1, "f"]


def test_a_task_knows_its_job(app):
    first, due = app.submit("echo", {"value": "a"}), int(time.time()) - 5
    job = app.run("about", after=[first], meta={"k": "v"})
    known = {"id": job["id"], "task": "about", "attempt": 1, "meta": {"k": "v"}}
    assert job["result"].items() >= {**known, "results": {first: "a"}}.items()
    assert app.run("about", run_at=due)["result"]["due_at"] == due


def test_one_warm_process_runs_job_after_job_under_the_title(app):
    pid = pid_of(app)
    assert app.run("boom", {"message": "x"})["state"] == "failed"
    assert pid_of(app) == pid and app.lines("hooks").count(f"start {pid}") == 1
    [worker] = app.workers(pool="app")
    assert Path(f"/proc/{worker}/comm").read_text() == "async_worker\n"


def test_each_job_has_its_own_log(app):
    ids = [f"said-{number}" for number in range(50)]
    app.drop([{"id": id, "task": "say", "args": {"text": id}} for id in ids])
    for id in ids:
        app.wait(id)
        assert app.output(id) == f"out {id}\nerr {id}\n"


def test_an_exception_keeps_its_class_message_and_trace_though_a_hook_swallows_it(app, language):
    job = app.run("boom", {"message": "it\nbroke"})
    error = job["error"]
    assert (error["kind"], error["message"]) == ("exception", "Broke: it\nbroke")
    assert error["exception_class"].endswith("Broke")
    assert language.app in error["traceback"] and "boom" in error["traceback"]
    assert f"error {job['id']}" in app.lines("hooks")


@pytest.mark.parametrize(("task", "outcome"), [("again", "failed"), ("snooze", "yielded")])
def test_retry_and_snooze_choose_the_next_attempts_time_and_arguments(app, task, outcome):
    job = app.run(task, {"delay": -1, "left": 2})
    assert outcomes(job) == [outcome, outcome, "succeeded"]
    assert (f"error {job['id']}" in app.lines("hooks")) == (outcome == "failed")
    job = app.wait(app.submit(task, {"delay": "2h", "left": 1}), "scheduled")
    assert moment(job["due_at"]) - time.time() == pytest.approx(7200, abs=120)


@pytest.mark.parametrize("task", ["again", "snooze"])
def test_a_bad_delay_fails_the_job_and_spares_the_process(app, task):
    pid = pid_of(app)
    assert "is not a duration" in app.run(task, {"delay": "soon", "left": 1})["error"]["message"]
    assert pid_of(app) == pid


def test_fail_leaves_the_retries_unused(app):
    job = app.run("refuse")
    assert (outcomes(job), job["error"]["message"]) == (["failed"], "no use")


def test_a_result_that_is_not_json_fails_the_job(app):
    assert "its result cannot be kept" in app.run("infinite")["error"]["message"]


def test_a_task_works_in_turns_and_reports_progress(app):
    job = app.run("units", {"count": 3})
    assert outcomes(job) == ["yielded"] * 3 + ["succeeded"]
    assert app.lines(job["id"]) == ["0", "1", "2"]
    assert (job["result"], job["progress"]["done"]) == (3, 3)
    assert job["progress"]["message"].split() == ["à", "la", "suite"]
    assert f"error {job['id']}" not in app.lines("hooks")


def test_a_task_submits_a_job_and_waits_for_it(app):
    assert app.run("delegate", {"value": "é"})["result"] == "é"


def test_a_timeout_ends_the_process(app):
    pid = pid_of(app)
    assert app.run("brief", {"gate": "never"})["error"]["kind"] == "timeout"
    assert not alive(pid) and pid_of(app) != pid


def test_a_cancel_ends_the_process_and_keeps_the_log(app):
    id, pid = hold(app, "cancelled")
    app.ask("cancel", ids=[id])
    assert app.wait(id)["state"] == "cancelled"
    assert not alive(pid) and app.output(id).startswith("holding\n")


def test_a_crash_is_charged_to_exactly_one_job(app):
    crashes = app.metric("workerd_pool_worker_restarts_total", pool="app", reason="crash")
    jobs = [{"id": f"c{n}", "task": "crash", "args": {"times": 9 * (n == 20)}} for n in range(40)]
    app.drop(jobs)
    ended = {job["id"]: app.wait(job["id"]) for job in jobs}
    guilty = ended.pop("c20")
    assert (outcomes(guilty), guilty["error"]["signal"]) == (["crash"] * 3, "SIGKILL")
    assert {job["attempts"] for job in ended.values()} == {1}
    now = app.metric("workerd_pool_worker_restarts_total", pool="app", reason="crash")
    assert now == crashes + 3


def test_a_process_that_dies_idle_is_replaced_and_no_job_is_charged(app):
    pid, [worker] = pid_of(app), app.workers(pool="app")
    os.kill(pid, signal.SIGKILL)
    until(lambda: worker not in app.workers(pool="app"))
    assert outcomes(app.run("process")) == ["succeeded"]


def test_max_jobs_and_max_memory_replace_the_process_after_its_exit_hook(app):
    pids = [app.run("counted")["result"]["pid"] for _ in range(4)]
    assert pids[0] == pids[1] != pids[2] == pids[3]
    until(lambda: f"exit {pids[0]}" in app.lines("hooks"))
    assert app.run("grow")["state"] == "succeeded"
    until(lambda: app.metric("workerd_worker_restarts_total", reason="max_memory") == 1)


def test_a_process_that_a_job_leaves_is_listed_and_can_be_cancelled(app):
    id = app.run("leave")["id"]
    [left] = until(lambda: app.show(id)["background"])[0]["processes"]
    assert app.run("process")["state"] == "succeeded" and alive(left["pid"])
    app.ask("cancel", ids=[id])
    until(lambda: not alive(left["pid"]))


def test_try_runs_a_job_in_the_terminal(app):
    assert "out hi\nerr hi\n" in app.cli("try", "say", "text=hi").stderr
    assert app.cli("try", "units", "count=2").stdout == "2\n"
    assert "it broke" in app.cli("try", "boom", "message=it broke", status=1).stderr


def test_check_names_a_missing_task_and_runs_no_hook(site, language):
    tasks = {"fine": language.task("echo"), "lost": language.task("ecko")}
    language.install(site).configure(tasks, pools={"app": language.pool()})
    [problem] = json.loads(site.cli("check", "--json", status=2).stdout)["problems"]
    assert problem.startswith(f"{site.catalog}:") and "tasks.lost" in problem and "ecko" in problem
    assert site.lines("hooks") == []


def test_a_reload_keeps_the_old_code_until_the_new_loads_and_a_kill_leaves_nothing(site, language):
    tasks = {name: language.task(name) for name in ("process", "hold")}
    language.install(site).start(tasks, workers=1, pools={"app": language.pool(size=2)})
    until(lambda: len(site.workers(pool="app", state="idle")) == 2)
    file = site.folder / language.app
    code = file.read_text()
    id, _ = hold(site, "gate")

    file.write_text(code + "\n)\n")
    assert language.app in site.cli("reload", status=2).stderr
    assert site.run("process")["result"]["release"] == "first"

    file.write_text(code.replace("first", "second"))
    site.ask("reload")
    assert site.run("process")["result"]["release"] == "second"
    site.release()
    assert outcomes(site.wait(id)) == ["succeeded"]

    _, pid = hold(site, "never")
    site.kill()
    until(lambda: not alive(pid))


def test_jobs_wait_and_health_says_why_while_a_replacement_finds_broken_code(site):
    tasks = {"echo": PHP.task("echo")}
    PHP.install(site).start(tasks, workers=1, pools={"app": PHP.pool(max_jobs=1)})
    file = site.folder / PHP.app
    code = file.read_text()
    file.write_text(code + "\n)\n")
    site.run("echo", {"value": 0})
    ids = [site.submit("echo", {"value": n}) for n in range(3)]
    until(lambda: "before it was ready" in site.get("/healthz")[1])

    file.write_text(code)
    assert [outcomes(site.wait(id)) for id in ids] == [["succeeded"]] * 3
    until(lambda: site.get("/healthz") == (200, "ok\n"))
