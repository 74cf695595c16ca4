"""Processes that a job leaves running, and the helpers that a library keeps."""

import os
import signal

import pytest

from tests.rig import alive, outcomes, until

LATER = """
import os, signal, sys, time
def mark(text):
    with open("ledger", "a") as ledger:
        ledger.write(text + "\\n")
def run():
    signal.signal(signal.SIGTERM, lambda *_: mark("term"))  # and it goes on
    mark(str(os.getpid()))
    while not os.path.exists("gate"):
        time.sleep(0.005)
    mark("done")
if __name__ == "__main__":
    run()
"""
AWAIT_START = "\nwhile not os.path.exists('ledger'): time.sleep(0.005)"
DETACH = "setsid python later.py >/dev/null 2>&1 & until [ -s ledger ]; do sleep 0.01; done"
SHELL = {"command": ["sh", "-c", DETACH]}
POPEN = "import subprocess as s; s.Popen(['python', 'later.py']{})"
PROCESS = (
    "import later, multiprocessing as m; m.get_context({!r}).Process(target=later.run).start()"
)
WAYS = {
    "a shell": ("shell", None),
    "a dropped Popen": ("evaluate", POPEN.format("")),
    "a dropped Popen with pipes": ("evaluate", POPEN.format(", stdin=s.PIPE, stdout=s.PIPE")),
    "os.system": ("evaluate", "os.system('python later.py &')"),
    "a forked Process": ("evaluate", PROCESS.format("fork")),
    "a spawned Process": ("evaluate", PROCESS.format("spawn")),
    "a fork server's Process": ("evaluate", PROCESS.format("forkserver")),
}
KEEP = "import subprocess as s; os.kept = s.Popen(['sleep', '600']); result = os.kept.pid"


@pytest.fixture(autouse=True)
def later(site):
    (site.folder / "later.py").write_text(LATER)


def first_pid(site):
    return int(until(site.lines)[0])


def ending(site, id):
    """The record of what the job left running, once that has ended."""
    until(lambda: site.show(id)["background"][0]["state"] != "running")
    [background] = site.show(id)["background"]
    return background


@pytest.mark.parametrize("way", WAYS)
def test_what_a_job_leaves_runs_on_is_listed_and_holds_no_worker(site, way):
    site.start({"shell": SHELL}, workers=1)
    task, code = WAYS[way]
    job = site.run(task, code and code + AWAIT_START)
    pid = first_pid(site)
    assert outcomes(job) == ["succeeded"]
    assert site.run("echo")["state"] == "succeeded"
    [stored], [listed] = site.show(job["id"])["background"], site.status()["background"]
    assert stored["state"] == "running" and listed["job"] == job["id"]
    for each in (stored, listed):
        assert pid in [process["pid"] for process in each["processes"]]
    site.release()
    assert ending(site, job["id"])["state"] == "exited"
    assert site.lines()[1:] == ["done"] and site.status()["background"] == []


@pytest.mark.parametrize("cause", ["timeout", "cancelled", "stopped"])
def test_ending_them_is_term_then_kill_on_the_record_and_in_the_log(site, cause):
    shell = {**SHELL, "timeout": 3 if cause == "timeout" else 600}
    site.start({"shell": shell}, workers=1, pool={"stop_timeout": 0.1})
    id = site.run("shell")["id"]
    pid = first_pid(site)
    if cause == "cancelled":
        site.cli("cancel", id)
    elif cause == "stopped":
        site.stop()
    background = ending(site, id)
    assert background["state"] == cause and not alive(pid)
    assert [each["pid"] for each in background["processes"]] == [pid]
    assert site.lines()[1:] == ["term"] and site.show(id)["state"] == "succeeded"
    until(lambda: f"processes were ended job={id} task=shell cause={cause}" in site.log())


def test_a_reload_leaves_them_alone_and_a_stop_waits_for_them(site):
    id = site.start({"shell": SHELL}, workers=1).run("shell")["id"]
    site.cli("reload")
    site.process.terminate()
    until(lambda: site.status()["state"] != "ready")
    site.release()
    assert site.process.wait(60) == 0
    assert ending(site, id)["state"] == "exited" and site.lines()[1:] == ["done"]


def test_they_end_with_a_killed_daemon_and_the_record_says_so(site):
    id = site.start({"shell": SHELL}, workers=1).run("shell")["id"]
    until(lambda: site.show(id)["background"])
    site.kill()
    until(lambda: not alive(first_pid(site)))
    assert ending(site.start(), id)["state"] == "lost"


def test_they_end_with_the_process_that_watches_them(site):
    job = site.start({"shell": SHELL}, workers=1).run("shell")
    os.kill(job["pid"], signal.SIGKILL)
    assert ending(site, job["id"])["state"] == "lost" and not alive(first_pid(site))


@pytest.mark.parametrize("end", ["os._exit(3)", "time.sleep(600)"])
def test_a_crash_or_a_timeout_ends_the_whole_tree_before_the_job_runs_again(site, end):
    site.start({"evaluate": {"timeout": 2, "retries": 1, "backoff": 0}})
    code = f"""
if workerd.current_job().attempt == 1:
    os.system({DETACH!r}); {end}
result = os.path.exists("/proc/" + open("ledger").readline().strip())
"""
    job = site.run("evaluate", code)
    assert job["result"] is False and not job["background"]


def test_a_python_jobs_process_has_time_to_clean_up_after_term(site):
    script = (
        "trap 'sleep 0.1; echo tidied >> ledger; exit' TERM; echo up >> ledger; sleep 600 & wait"
    )
    code = f"import subprocess; subprocess.Popen(['sh', '-c', {script!r}]); time.sleep(600)"
    id = site.start(workers=1).submit("evaluate", code)
    until(site.lines)
    site.cli("cancel", id)
    assert site.wait(id)["state"] == "cancelled" and site.lines() == ["up", "tidied"]


@pytest.mark.parametrize(
    "start",
    [
        KEEP,
        "import multiprocessing as m; os.kept = m.get_context('spawn').Pool(1)\n"
        "result = os.kept.apply(os.getpid)",
        "import concurrent.futures as f; os.kept = f.ProcessPoolExecutor(1)\n"
        "result = os.kept.submit(os.getpid).result()",
        "r, w = os.pipe(); stdin = [(os.POSIX_SPAWN_DUP2, r, 0)]\n"
        "result = os.posix_spawnp('cat', ['cat'], os.environ, file_actions=stdin); os.close(r)\n"
        "while len(os.listdir(f'/proc/{result}/fd')) > 3: time.sleep(0.005)",
    ],
    ids=["Popen", "Pool", "executor", "pipe"],
)
def test_a_helper_stays_with_its_worker_and_ends_with_it(site, start):
    job = site.start(workers=1).run("evaluate", start)
    assert site.run("echo")["pid"] == job["pid"] and alive(job["result"])
    assert not site.show(job["id"])["background"]
    site.stop()
    assert not alive(job["result"])


def test_an_orphan_of_a_helper_is_a_helper_too(site):
    code = """
import socket, subprocess
ours, theirs = socket.socketpair()
script = "(sleep 600 &); echo started; exec sleep 600"
os.kept = subprocess.Popen(["sh", "-c", script], stdout=theirs), ours
theirs.close(); ours.recv(99)
"""
    job = site.start(workers=1).run("evaluate", code)
    assert site.run("echo")["pid"] == job["pid"] and not site.show(job["id"])["background"]


def test_a_retiring_workers_helpers_may_clean_up_and_the_log_names_the_rest(site):
    site.start(workers=1, pool={"max_jobs": 2})
    tidy = "['sh', '-c', 'cat; echo tidied >> ledger'], stdin=s.PIPE"
    site.run("evaluate", f"import subprocess as s; os.tidy = s.Popen({tidy})")
    pid = site.run("evaluate", KEEP)["result"]
    until(lambda: "ended helper processes" in site.log())
    assert f"{pid}:sleep" in site.log() and not alive(pid) and site.lines() == ["tidied"]


def test_a_helper_outlasts_the_background_processes_and_no_more(site):
    helper = site.start(workers=1).run("evaluate", KEEP)["result"]
    id = site.run("evaluate", POPEN.format("") + AWAIT_START)["id"]
    assert site.run("echo")["state"] == "succeeded" and alive(helper)
    site.release()
    assert ending(site, id)["state"] == "exited" and not alive(helper)


def test_a_daemonic_process_that_nothing_refers_to_ends_with_its_job(site):
    code = """
import multiprocessing
def start():
    process = multiprocessing.Process(target=time.sleep, args=[600], daemon=True)
    process.start()
    return process.pid
result = start()
"""
    pid = site.start(workers=1).run("evaluate", code)["result"]
    until(lambda: not alive(pid))


@pytest.mark.parametrize("how", ["max_jobs", "reload", "stop"])
def test_a_worker_that_retires_runs_its_exit_functions_even_if_a_hook_fails(site, how):
    site.start(workers=1, pool={"max_jobs": 1} if how == "max_jobs" else {})
    code = """
import atexit
atexit.register(mark, "atexit")
workerd.on_worker_exit(lambda: 1 / 0)
os.unflushed = open("notes", "w"); os.unflushed.write("kept")
"""
    site.run("evaluate", code)
    if how != "max_jobs":
        site.cli(how)
    until(lambda: site.lines("notes") == ["kept"])
    assert site.lines() == ["atexit"]
