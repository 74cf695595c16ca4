"""What the catalog says of a task holds, whoever submits it."""

import pytest

import workerd
from tests.rig import outcomes, until
from workerd.config.load import Loader, load_catalog
from workerd.core.errors import CatalogError

CATALOG = {
    "workers": 3,
    "queues": {"narrow": {"slots": 1}, "wide": {}},
    "tasks": {
        "nightly": {"call": "tasks:echo", "submit": False},
        "both": {"builtin": "multi", "args": {"nightly": [1, 2]}, "submit": False},
        "multi": {"builtin": "multi"},
        "report": {"call": "tasks:echo", "queue": "narrow", "fixed_queue": True},
        "stays": {"call": "tasks:echo", "fixed_queue": True},
        "hold": {"lock": "books"},
        "audit": {"call": "tasks:echo", "lock": "books"},
        "boom": {"on_failure": "audit"},
    },
    "schedules": {
        "night": {"task": "nightly", "cron": "@yearly", "args": "by its schedule"},
        "pair": {"task": "both", "cron": "@yearly"},
    },
}


@pytest.mark.parametrize(
    "job",
    [
        {"task": "nightly"},
        {"task": "NIGHTLY"},
        {"task": "multi", "args": {"nightly": [1]}},
        {"task": "multi", "args": [{"task": "multi", "args": [{"task": "nightly"}]}]},
    ],
)
def test_submitter_cannot_start_a_task_that_is_for_schedules(shared, job):
    assert "only the catalog's schedules and operators" in shared.refusal(job)


def test_neither_can_a_job_nor_a_schedule_that_is_made_at_run_time(shared):
    gather = "workerd.current_job().gather('g', [{'task': 'nightly'}])"
    assert "`submit: false`" in shared.run("evaluate", gather)["error"]["message"]
    with pytest.raises(workerd.WorkerdError, match="`submit: false`"):
        workerd.Client(shared.spool).schedules.put("mine", task="nightly", every=1).result(30)


def test_schedules_and_operators_can(shared):
    assert shared.wait(shared.ask("run_schedule", name="night"))["result"] == "by its schedule"
    assert shared.wait(shared.ask("run_schedule", name="pair"))["state"] == "succeeded"
    assert shared.cli("submit", "nightly", "value=by hand", "--wait").stdout == "by hand\n"


def test_job_cannot_leave_a_fixed_queue(shared):
    assert 'runs only in "narrow"' in shared.refusal({"task": "report", "queue": "wide"})
    assert shared.run("report", queue="narrow")["state"] == "succeeded"
    parent = shared.run("multi", [{"task": "stays"}, {"task": "echo"}], queue="wide")
    assert [shared.show(f"{parent['id']}@{n}")["queue"] for n in (1, 2)] == ["default", "wide"]


def test_tasks_lock_holds_for_all_of_its_jobs(shared):
    assert 'has the lock "books"' in shared.refusal({"task": "audit", "lock": "mine"})
    shared.wait(shared.submit("hold"), "running")
    submitted = shared.submit("audit")
    shared.run("boom")
    until(lambda: shared.counts()["waiting"] == 2)  # the job of `on_failure` too
    shared.release()
    assert shared.wait(submitted)["state"] == "succeeded"


def test_defaults_give_way_to_an_entry_and_to_a_decorator(site):
    (site.folder / "found.py").write_text(
        "import workerd\n"
        "@workerd.task\ndef plain(): raise OSError\n"
        "@workerd.task(retries=1)\ndef own(): raise OSError\n"
    )
    tasks = {"flaky": {"retries": 0}, "multi": {"builtin": "multi"}}
    site.start(tasks, defaults={"retries": 2, "backoff": 0}, discover=["found"])
    attempts = {"boom": 3, "flaky": 1, "plain": 3, "own": 2}
    ids = {task: site.submit(task, 9 if task == "flaky" else None) for task in attempts}
    assert {task: len(outcomes(site.wait(id))) for task, id in ids.items()} == attempts


def test_default_of_no_retries_holds_for_a_command_that_asks_for_one(site):
    site.start({"again": {"command": ["sh", "-c", "exit 75"]}}, defaults={"retries": 0})
    assert outcomes(site.run("again")) == ["failed"]


def test_defaults_reach_included_tasks_but_not_callbacks(tmp_path):
    (tmp_path / "more.yaml").write_text("tasks: {a: {call: 'm:f'}}")
    (tmp_path / "workerd.yaml").write_text("include: more.yaml\ndefaults: {timeout: 7}")
    tasks = load_catalog(f"{tmp_path}/workerd.yaml").tasks
    assert (tasks["a"].timeout, tasks["workerd.callback"].timeout) == (7, 60)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("defaults: {pool: x}\ntasks:", ":1: defaults.pool: it cannot be a default"),
        ("tasks: {a: {call: 'm:f', lock: 'user-{id}'}}", "tasks.a.lock: write one key"),
        ("tasks:\n a: {command: [echo, '{job.id}']}", ":2: tasks.a.command: {job.id} would be"),
        ("pool: {umask: 089}\ntasks:", 'pool.umask: "089" is not a umask'),
        ("pool: {nice: -5}\ntasks:", "write 0 to 19"),
    ],
)
def test_policy_that_would_not_do_what_it_says_is_refused(tmp_path, text, problem):
    (tmp_path / "workerd.yaml").write_text(text)
    with pytest.raises(CatalogError) as caught:
        Loader(f"{tmp_path}/workerd.yaml")
    assert problem in str(caught.value)
