"""A job ends when its work has, and nothing of it reaches the next."""

import gzip

import pytest

from tests.rig import outcomes

CATALOG = {
    "workers": 1,
    "tasks": {
        "in_lima": {"call": "tasks:evaluate", "env": {"TZ": "PET5"}},
        "script": {"builtin": "script", "roots": ["."]},
        "brief": {"call": "tasks:evaluate", "timeout": "300ms"},
    },
}
SLOWLY = "def slowly(): time.sleep(0.2); print('sent', flush=True)\n"
THREADS = "import threading, concurrent.futures as f\n" + SLOWLY


def result(site, code, task="evaluate"):
    job = site.run(task, code)
    assert outcomes(job) == ["succeeded"], job["error"]
    return job["result"]


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=slowly).start()",
        "threading.Timer(0.05, lambda: threading.Thread(target=slowly).start()).start()",
        "os.pool = f.ThreadPoolExecutor(); os.pool.submit(slowly)",
        "os.pool = f.ThreadPoolExecutor(); os.pool.submit(threading.Timer(0, slowly).start)",
        "os.pool = f.ProcessPoolExecutor(1); os.pool.submit(os.system, 'sleep 0.2; echo sent')",
    ],
    ids=["thread", "its thread", "executor", "an executor's thread", "process pool"],
)
def test_a_job_ends_when_its_threads_and_executors_are_done(shared, start):
    job = shared.run("evaluate", THREADS + start)
    assert shared.output(job["id"]) == "sent\n"
    assert shared.run("echo")["pid"] == job["pid"]


def test_a_thread_that_never_ends_times_its_job_out(shared):
    job = shared.run("brief", THREADS + "threading.Timer(600, print).start()")
    assert outcomes(job) == ["timeout"]


@pytest.mark.parametrize(
    ("change", "look"),
    [
        ("os.user.set('ann')", "os.user.get(None)"),
        ("decimal.getcontext().prec = 3", "str(decimal.Decimal(2) / 3)"),
        ("asyncio.run(asyncio.sleep(0))", "asyncio.get_event_loop().is_closed()"),
        ("asyncio.get_event_loop().close()", "asyncio.get_event_loop().is_closed()"),
        ("os.environ['TZ'] = 'NPT-5:45'; time.tzset()", "time.strftime('%z')"),
    ],
    ids=["context variable", "decimal", "asyncio.run", "closed loop", "zone"],
)
def test_the_next_job_does_not_see_the_change(shared, change, look):
    start = (
        "import asyncio, contextvars, decimal; __name__ = 'job'\n"
        "os.user = getattr(os, 'user', contextvars.ContextVar('user'))\n"
    )
    result(shared, start)
    before = result(shared, f"{start}result = {look}")
    result(shared, start + change)
    result(shared, start)  # from Python 3.14 on, a new worker has no loop until asyncio is imported
    assert result(shared, f"{start}result = {look}") == before
    assert shared.run("nap")["state"] == "succeeded"


def test_a_tasks_zone_is_its_own(shared):
    look = "result = time.strftime('%z')"
    usual = result(shared, look)
    assert [result(shared, look, "in_lima"), result(shared, look)] == ["-0500", usual]


def test_what_c_prints_and_what_is_logged_at_info_is_in_the_jobs_own_log(shared):
    code = "import ctypes, logging; logging.getLogger('shop').info('info'); "
    first = shared.run("evaluate", code + "ctypes.CDLL(None).printf(b'from C')")
    second = shared.run("evaluate", "print('second')")
    assert [shared.output(job["id"]) for job in (first, second)] == ["info\nfrom C", "second\n"]


@pytest.mark.parametrize(
    "change",
    [
        "sys.stdout.reconfigure(encoding='utf-8')",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
    ],
)
def test_a_job_can_set_its_stdout_up_anew_though_the_log_is_a_file(shared, change):
    job = shared.run("evaluate", f"import io, sys; {change}; print('written')")
    assert outcomes(job) == ["succeeded"] and shared.output(job["id"]) == "written\n"


def test_asyncio_tasks_that_a_job_leaves_are_cancelled_and_named_in_its_log(shared):
    code = "import asyncio; asyncio.kept = asyncio.create_task(asyncio.sleep(600))"
    job = shared.run("nap", [0, code])
    assert outcomes(job) == ["succeeded"]
    assert "cancelled asyncio tasks that were left: sleep" in shared.output(job["id"])
    assert shared.run("nap")["pid"] != job["pid"]


@pytest.mark.parametrize(
    "start",
    [
        "asyncio._set_running_loop(asyncio.new_event_loop())",  # as Playwright's greenlet does
        "loop = asyncio.get_event_loop()\n"
        "threading.Thread(target=loop.run_forever, daemon=True).start()\n"
        "asyncio.run_coroutine_threadsafe(asyncio.sleep(600), loop)\n"
        "asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()",
    ],
    ids=["paused", "in a thread"],
)
def test_a_loop_that_the_app_keeps_running_breaks_no_job(site, start):
    site.start(workers=1).run("nap")
    jobs = [site.run("evaluate", f"import asyncio, threading\n{start}"), site.run("nap")]
    assert list(map(outcomes, jobs)) == [["succeeded"]] * 2 and jobs[0]["pid"] == jobs[1]["pid"]


@pytest.mark.parametrize(("end", "status"), [("sys.exit(7)", 7), ("1 / 0", 1), ("pass", 0)])
def test_a_child_that_a_task_forks_exits_as_it_would_by_hand(shared, end, status):
    code = f"""
import sys
if pid := os.fork():
    result = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
else:
    {end}
"""
    assert result(shared, code) == status


def test_a_child_that_is_terminated_at_once_ends(shared):
    code = """
import multiprocessing
result = []
for _ in range(20):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    child.start(); child.terminate(); child.join()
    result.append(child.exitcode)
"""
    assert result(shared, code) == [-15] * 20


@pytest.mark.parametrize("end", ["", "raise SystemExit"])
def test_a_python_script_ends_as_a_program_does(shared, end):
    (shared.folder / "export.py").write_text(f"""
import atexit, csv, gzip, threading
def say(text):
    print(text)
rows = csv.writer(open("rows.csv", "w"))
rows.writerow([1, 2])
packed = gzip.open("rows.gz", "wt")
packed.write("all of it")
atexit.register(say, "exit")
atexit.unregister(atexit.register(lambda: say("withdrawn")))
threading.Timer(0.1, say, ["thread"]).start()
{end}
""")
    assert shared.run("script", "export.py")["result"] == "thread\nexit\n"
    assert shared.lines("rows.csv") == ["1,2"]
    assert gzip.decompress((shared.folder / "rows.gz").read_bytes()) == b"all of it"


def test_a_retry_with_a_delay_that_has_passed_comes_now(shared):
    code = "if workerd.current_job().attempt == 1: raise workerd.Retry(delay=-0.25)"
    job = shared.run("evaluate", code)
    assert job["state"] == "succeeded" and job["attempts"] == 2
