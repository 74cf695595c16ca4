"""What is peculiar to PHP's worker. test_conformance.py has the rest."""

import json
import subprocess
from contextlib import closing

import pytest

from tests.rig import Site, outcomes, until
from tests.system.languages import PHP, PHP_FILE
from tests.system.laravel import dump_autoload

WORKER = f"""<?php
require '{PHP_FILE}';
require 'vendor/autoload.php';
set_error_handler(fn ($level, $message) => throw new ErrorException($message));
function evaluate(string $code) {{ return eval($code); }}
Workerd\\Client::onSubmit(fn () => ['trace' => 'abc', 'own' => 'lost']);
Workerd\\Worker::serve(getenv('FACTORY') ? fn ($class) => new $class('made') : null);
"""
CLASSES = {
    "Tasks/AddTask": "class AddTask { function run(int $a, int $b = 1) { return $a + $b; } }",
    "Tasks/Mail/SendHTMLTask": "class SendHTMLTask { function __invoke() { return 'sent'; } }",
    "Tasks/BaseTask": "abstract class BaseTask { function run() {} }",
    "Tasks/ModelTask": "class ModelTask {}",
    "Tasks/NeedyTask": """class NeedyTask {
        function __construct(private string $given) {}
        function run() { return $this->given; }
    }""",
    "Other/StrayTask": """class StrayTask {
        static function sum(...$all) { return array_sum($all); }
        function inner() { return (new \\App\\Tasks\\AddTask())->run(); }
        private function hidden() {}
    }""",
}
POOL = {"size": 1, "worker": ["php", "-n", "-d", "display_errors=stderr", "worker.php"]}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("php"))) as site:
        for name, code in CLASSES.items():
            file = site.folder / f"app/{name}.php"
            file.parent.mkdir(parents=True, exist_ok=True)
            namespace = "\\".join(["App", *name.split("/")[:-1]])
            file.write_text(f"<?php namespace {namespace}; {code}")
        (site.folder / "worker.php").write_text(WORKER)
        (site.folder / "composer.json").write_text('{"autoload": {"psr-4": {"App\\\\": "app/"}}}')
        dump_autoload(site.folder)
        tasks = {
            "php": {"call": "evaluate", "pool": "app"},
            "sum": {"call": "App\\Other\\StrayTask::sum", "pool": "app", "args": {"fixed": 100}},
            "inner": {"call": "\\App\\Other\\StrayTask::inner", "pool": "app"},
            "made": {"call": "App\\Tasks\\NeedyTask", "pool": "made"},
        }
        pools = {
            "app": POOL | {"discover": ["App\\Tasks"]},
            "made": POOL | {"env": {"FACTORY": "1"}},
        }
        yield site.start(tasks, workers=1, pools=pools)


def test_a_namespaces_task_classes_are_discovered(app):
    assert app.json("check")["discovered"] == {
        "add": "App\\Tasks\\AddTask",
        "send_html": "App\\Tasks\\Mail\\SendHTMLTask",
    }
    assert app.run("send_html")["result"] == "sent"


@pytest.mark.parametrize(("args", "total"), [(5, 6), ([5, 2], 7), ({"b": 3, "a": 5}, 8)])
def test_arguments_go_by_position_or_by_name(app, args, total):
    assert app.run("add", args)["result"] == total


def test_a_static_method_takes_arguments_of_both_kinds_and_fixed_ones(app):
    assert app.run("sum", {"*args": [1, 2], "named": 10})["result"] == 113


@pytest.mark.parametrize("args", [None, {"b": 1}, {"a": 1, "c": 1}, ["five"]])
def test_arguments_that_do_not_fit_are_rejected(app, args):
    error = app.run("add", args)["error"]
    assert error["kind"] == "rejected" and "Workerd.php" not in error["message"]


def test_a_wrong_call_inside_the_task_is_the_tasks_own_error(app):
    assert app.run("inner")["error"]["exception_class"] == "ArgumentCountError"
    job = app.run("php", "Workerd\\Job::current()->progress('x');")
    assert job["error"]["exception_class"] == "TypeError"


def test_a_factory_makes_the_object(app):
    assert app.run("made")["result"] == "made"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("die('no database');", "the task called exit after: no database"),
        ("exit(0);", "the task called exit"),
        ("function strlen() {}", "PHP Fatal error: Cannot redeclare strlen()"),
        ("for (;;) $all[] = str_repeat('x', 999);", "PHP Fatal error: Allowed memory size"),
        ('throw new Error("bad \\xff byte");', "Error: bad \ufffd byte"),
    ],
)
def test_a_fatal_error_or_exit_fails_that_job_alone_in_phps_words(app, code, message):
    name = code.encode().hex()
    codes = {f"{name}-{n}": code if n == 1 else "return 1;" for n in range(3)}
    app.drop([{"id": id, "task": "php", "args": each} for id, each in codes.items()])
    jobs = [app.wait(id) for id in codes]
    assert list(map(outcomes, jobs)) == [["succeeded"], ["failed"], ["succeeded"]]
    assert jobs[1]["error"]["message"].startswith(message)


def test_a_job_leaves_no_buffer_folder_or_time_limit_to_the_next(app):
    job = app.run("php", "ob_start(); echo 'buffered'; chdir('/'); set_time_limit(9);")
    assert app.output(job["id"]) == "buffered"
    state = app.run("php", "return [getcwd(), (int) ini_get('max_execution_time')];")
    assert state["result"] == [str(app.folder), 0]


@pytest.mark.parametrize("code", ["fclose(STDOUT);", "ob_start(flags: 0);"])
def test_a_job_that_spoils_the_output_does_not_harm_the_next(app, code):
    jobs = [app.run("php", each) for each in (f"set_error_handler(null); {code}", "echo 'next';")]
    assert list(map(outcomes, jobs)) == [["succeeded"]] * 2
    assert app.output(jobs[1]["id"]) == "next"


def test_a_fork_that_returns_does_not_report_the_job(app):
    code = "if (!$pid = pcntl_fork()) return 'child'; pcntl_waitpid($pid, $_); return 'parent';"
    assert [app.run("php", code)["result"] for _ in range(2)] == ["parent"] * 2


def test_the_log_of_a_job_that_is_stopped_shows_where_it_was(app):
    id = app.submit("php", "function waiting() { touch('waits'); sleep(600); } waiting();")
    until((app.folder / "waits").exists)
    app.ask("cancel", ids=[id])
    assert app.wait(id)["state"] == "cancelled" and "waiting()" in app.output(id)


def test_finish_and_retry_work_as_in_a_command(app):
    assert app.run("php", "Workerd\\Job::current()->finish([1]);")["result"] == [1]
    app.wait(app.submit("php", "Workerd\\Job::current()->retry();"), "scheduled")


def test_a_submit_hook_adds_to_meta(app):
    code = """$child = 'return Workerd\\Job::current()->meta();';
        return Workerd\\Client::spool()->submit('php', $child, meta: ['own' => 'kept'])->id;"""
    child = app.wait(app.run("php", code)["result"])
    assert child["result"] == {"trace": "abc", "own": "kept"}


def test_check_says_what_is_wrong_with_each_call(app, site):
    calls = {
        "App\\Nothing": "there is no class App\\Nothing",
        "App\\Other\\StrayTask::hidden": "no public method hidden",
        "App\\Tasks\\NeedyTask": "give Worker::serve() a factory",
    }
    tasks = {f"t{n}": {"call": call, "pool": "app"} for n, call in enumerate(calls)}
    site.configure(tasks, pools={"app": POOL | {"cwd": str(app.folder), "discover": ["Ap"]}})
    said = "\n".join(json.loads(site.cli("check", "--json", status=2).stdout)["problems"])
    assert all(problem in said for problem in [*calls.values(), "discover Ap: "])


def test_a_worker_that_is_run_by_hand_says_how_to_run_it(site):
    done = subprocess.run(PHP.worker, cwd=PHP.install(site).folder, capture_output=True, text=True)
    assert "name it as a pool's `worker`" in done.stdout + done.stderr
