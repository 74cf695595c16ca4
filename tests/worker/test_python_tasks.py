import os

import pytest

CATALOG = {
    "workers": 1,
    "env": {"FROM": "catalog", "BOTH": "catalog"},
    "limits": {"result": "100KB", "output": "10KB"},
    "tasks": {
        "evaluate": {"retries": 0},
        "retrying": {"call": "tasks:evaluate", "retries": 3, "backoff": 0},
        "elsewhere": {"call": "tasks:evaluate", "env": {"BOTH": "task"}, "cwd": "/tmp"},
        "fixed": {"call": "tasks:echo", "args": {"value": [1]}},
    },
}
SHAPES = """
class Shop:
    def method(self, x): return ["method", x]
    @classmethod
    def of_class(cls, x): return ["of_class", x]
    @staticmethod
    def static(x): return ["static", x]
    async def coroutine(self, x): return ["coroutine", x]
    def __call__(self, x): return ["call", x]
instance = Shop()
"""
FOUND = """
import abc
from json import JSONDecoder as ImportedTask
class SendMailTask:
    def run(self, to): return f"sent to {to}"
class HTTPPingTask:
    async def __call__(self): return "pong"
class BaseTask(abc.ABC):
    @abc.abstractmethod
    def run(self): ...
class Other:
    def run(self): ...
"""


def test_methods_and_callable_classes_are_tasks(site):
    (site.folder / "shapes.py").write_text(SHAPES)
    calls = {name: f"Shop.{name}" for name in ("method", "of_class", "static", "coroutine")}
    cases = [*calls.items(), ("call", "Shop"), ("call", "instance"), ("method", "instance.method")]
    site.start({call: {"call": f"shapes:{call}"} for _, call in cases})
    for name, call in cases:
        assert site.run(call, {"x": 1})["result"] == [name, 1]


def test_discover_makes_tasks_of_the_task_classes_in_a_package(site):
    (site.folder / "app/deep").mkdir(parents=True)
    for name, text in {"__init__": "", "deep/__init__": "", "deep/jobs": FOUND}.items():
        (site.folder / f"app/{name}.py").write_text(text)
    site.start({"send_mail": {"queue": "mail"}}, discover=["app"], queues={"mail": {}})
    job = site.run("send_mail", {"to": "ann"})
    assert (job["result"], job["queue"]) == ("sent to ann", "mail")
    assert site.run("http_ping")["result"] == "pong"
    for name in ("imported", "base", "other"):
        assert "unknown task" in site.refusal({"task": name})
    assert site.metric("workerd_attempts_total", task="http_ping", outcome="failed") == 0


def test_an_async_task_knows_its_job(shared):
    job = shared.run("nap")
    assert job["result"] == job["id"] and shared.output(job["id"]) == f"nap of {job['id']}\n"


def test_a_task_gets_the_catalogs_environment_and_folder_not_the_starters(site):
    code = "result = [dict(os.environ), os.getcwd(), os.umask(0)]"
    site.configure(pass_env=["KEPT_*"], env={"A": "b"})
    site.start(env={"SECRET": "x", "KEPT_1": "y", "LANG": "de_DE", "TZ": "Asia/Tokyo"})
    env, folder, umask = site.run("evaluate", code)["result"]
    assert env.items() >= {"A": "b", "KEPT_1": "y", "LANG": "C.UTF-8"}.items()
    assert not env.keys() & {"SECRET", "TZ", "PYTEST_CURRENT_TEST"}
    assert (folder, umask) == (str(site.folder), 0o022)


def test_a_tasks_own_env_and_cwd_win_and_no_job_changes_the_next_ones(shared):
    code = "result = os.environ['FROM'], os.environ['BOTH'], os.getcwd()"
    code += "; os.environ['FROM'] = 'job'; os.chdir('/')"
    for _ in range(2):
        assert shared.run("elsewhere", code)["result"] == ["catalog", "task", "/tmp"]
        assert shared.run("evaluate", code)["result"] == ["catalog", "catalog", str(shared.folder)]


def test_fixed_arguments_reach_the_task(shared):
    assert [shared.run("fixed", args)["result"] for args in (None, [], {})] == [[1]] * 3


def test_an_exception_is_kept_with_its_traceback_pid_and_duration(shared):
    job = shared.run("boom", "no stock")
    error, [attempt] = job["error"], job["history"]
    assert (job["state"], error["kind"]) == ("failed", "exception")
    assert error["message"] == "ValueError: no stock"
    assert "in boom" in error["traceback"] and "runner.py" not in error["traceback"]
    assert attempt["error"] == error and attempt["duration"] > 0
    assert [attempt["pid"]] == shared.workers()


def test_arguments_that_do_not_fit_fail_at_once_with_the_signature(shared):
    job = shared.run("retrying", {"cod": "1"})
    assert job["attempts"] == 1 and "retrying(code)" in job["error"]["message"]


@pytest.mark.parametrize("error", ["SystemExit(0)", "MemoryError", "KeyboardInterrupt"])
def test_what_would_end_a_program_fails_only_its_job(shared, error):
    before = shared.workers()
    job = shared.run("evaluate", f"raise {error}")
    assert job["state"] == "failed" and error[:10] in job["error"]["message"]
    assert shared.workers() == before


@pytest.mark.parametrize(
    "value",
    ["object()", "float('nan')", "'\\ud800'", "'x' * 110_000", "eval('[' * 101 + ']' * 101)"],
)
def test_a_result_that_cannot_be_kept_fails_its_job_with_no_rerun(shared, value):
    job = shared.run("retrying", f"result = {value}")
    assert (job["state"], job["attempts"]) == ("failed", 1)
    assert "result cannot be kept" in job["error"]["message"]


def test_all_that_a_job_prints_is_its_own_log(shared):
    code = "import sys, logging; print('a', flush=True); print('b', file=sys.stderr)\n"
    code += "os.write(1, b'c\\n'); os.system('echo d'); logging.warning('e'); print('f', end='')"
    first, second = shared.submit("evaluate", code), shared.run("evaluate", "print('next')")
    assert shared.output(first) == "a\nb\nc\nd\nWARNING:root:e\nf"
    assert shared.output(second["id"]) == "next\n"


def test_long_output_keeps_its_head_and_tail(shared):
    text = shared.output(shared.run("evaluate", "for n in range(100_000): print(n)")["id"])
    assert text.startswith("0\n1\n") and text.endswith("99998\n99999\n")
    assert "bytes left out" in text and 10_000 < len(text) < 10_400


def test_a_job_and_a_result_of_15_mb_pass_under_the_default_limits(site):
    text = os.urandom(15 << 19).hex()
    assert site.start().reply(site.submit("echo", text, reply=True))["result"] == text


def test_a_running_task_can_submit_jobs(shared):
    code = (
        "result = workerd.current_job().submit('echo', 'child', after=workerd.current_job().id).id"
    )
    assert shared.wait(shared.run("evaluate", code)["result"])["result"] == "child"
