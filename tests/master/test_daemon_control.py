"""Starting, stopping, reloading and scaling."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.rig import WORKERD, Site, alive, outcomes, tree, until


def edit_code(site, version):
    """The same size, and as far as Python's bytecode check can tell, the same time."""
    file = site.folder / "versioned.py"
    file.write_text(
        f"import tasks\ndef run(gate='.'):\n  tasks.hold(gate=gate); return {version}\n"
    )
    os.utime(file, (1_700_000_000, 1_700_000_000))
    return {"version": {"call": "versioned:run"}}


def test_start_detaches_and_returns_when_ready_and_stop_when_it_has_gone(site):
    site.configure().cli("status", status=3)
    site.cli("start")
    status = site.json("status")
    assert [worker["state"] for worker in status["workers"]] == ["idle", "idle"]
    pid, family = status["pid"], tree(status["pid"])
    assert os.getsid(pid) not in (pid, os.getsid(0))  # forked twice
    assert int((site.state / "workerd.pid").read_text()) == pid
    assert site.run("echo")["state"] == "succeeded"
    site.cli("stop")
    assert not any(map(alive, family))
    assert "job succeeded" in (site.state / "workerd.log").read_text()
    for command in ("stop", "reload"):
        assert "not running" in site.cli(command, status=3).stderr


def test_start_fails_with_the_reason_on_the_terminal(site):
    site.catalog.write_text("tasks: {lost: {call: 'nowhere:run'}}\nmetrics: {listen: false}")
    assert "No module named 'nowhere'" in site.cli("start", status=2).stderr
    with socket.create_server(("127.0.0.1", site.port)):
        error = site.configure().cli("start", status=1).stderr
    assert f"127.0.0.1:{site.port}" in error and "metrics.listen" in error
    site.cli("status", status=3)


def test_there_is_one_master_for_a_state_folder_and_for_a_spool(site):
    site.start()
    assert str(site.process.pid) in site.cli("start", status=1).stderr
    other = Site(site.folder / "other").configure(spool=str(site.spool))
    assert "spool" in other.cli("start", status=1).stderr
    assert site.run("echo")["state"] == "succeeded"


def test_a_stale_pid_file_blocks_no_start(site):
    site.state.mkdir()
    (site.state / "workerd.pid").write_text(f"{os.getpid()}\n")
    assert site.start().run("echo")["state"] == "succeeded"


def test_titles_name_the_master_and_exactly_the_workers_and_hold_no_argument(site):
    job = site.start().wait(site.submit("hold", "a secret"), "running")
    read = lambda pid, name: Path(f"/proc/{pid}/{name}").read_text().strip("\0\n ")  # noqa: E731
    family = tree(site.process.pid)
    assert read(family[0], "cmdline") == "workerd: master"
    titles = {p: read(p, "cmdline") for p in family if read(p, "comm") == "async_worker"}
    assert sorted(titles) == sorted(site.workers())
    assert titles.pop(job["pid"]) == "async_worker: hold"
    assert list(titles.values()) == ["async_worker: idle"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_lets_running_jobs_end_and_starts_no_more(site, how):
    running = site.start(workers=1).submit("hold")
    site.wait(running, "running")
    queued = site.wait(site.submit("echo"), "queued")["id"]
    site.process.send_signal(how)
    until(lambda: site.get("/healthz")[0] == 503)
    site.cli("status", status=1)
    site.release()
    assert site.process.wait() == 0
    assert [site.show(id)["state"] for id in (running, queued)] == ["succeeded", "queued"]


@pytest.mark.parametrize("how", ["--now", "a second signal", "stop_timeout"])
def test_a_job_cut_off_by_a_stop_is_queued_again_unless_it_may_not_start_twice(site, how):
    tasks = {"charge": {"call": "tasks:hold", "on_crash": "fail"}}
    site.start(tasks, pool={"stop_timeout": 0.1 if how == "stop_timeout" else 600})
    plain, charge = site.submit("hold"), site.submit("charge")
    until(lambda: len(site.lines()) == 2)
    if how == "--now":
        site.cli("stop", "--now")
    else:
        site.process.terminate()
    if how == "a second signal":
        until(lambda: site.status()["state"] == "stopping")
        site.process.terminate()
    assert site.process.wait() == 0
    assert (site.show(plain)["state"], outcomes(site.show(plain))) == ("queued", ["interrupted"])
    job = site.show(charge)
    assert (job["state"], job["error"]["kind"]) == ("failed", "interrupted")


def test_reload_brings_new_code_and_tasks_while_running_jobs_finish_on_the_old(site):
    old = site.start(edit_code(site, 1)).submit("version", "gate")
    site.wait(old, "running")
    site.configure({**edit_code(site, 2), "added": {"call": "tasks:echo"}}, workers=3)
    site.cli("reload")
    assert [site.run("version")["result"], site.run("added", 5)["result"]] == [2, 5]
    site.release()
    assert (site.wait(old)["result"], outcomes(site.show(old))) == (1, ["succeeded"])
    until(lambda: len(site.workers()) == 3)
    until(lambda: site.metric("workerd_worker_restarts_total", reason="reload") == 2)
    edit_code(site, 3)
    site.process.send_signal(signal.SIGHUP)
    until(lambda: site.run("version")["result"] == 3)


def test_reload_follows_a_flipped_symlink(site):
    for release in "12":
        (site.folder / release).mkdir()
        (site.folder / release / "app.py").write_text(f"def run(): return {release}")
    (site.folder / "current").symlink_to("1")
    site.start({"version": {"call": "app:run"}}, path=[".", "current"])
    (site.folder / "next").symlink_to("2")
    (site.folder / "next").rename(site.folder / "current")
    assert site.run("version")["result"] == 1
    site.ask("reload")
    assert site.run("version")["result"] == 2


def test_a_broken_catalog_or_module_fails_the_reload_and_the_old_goes_on(site):
    site.start(edit_code(site, 1))
    good = site.catalog.read_text()
    site.configure({"echo": {"timout": 1}})
    assert 'did you mean "timeout"' in site.cli("reload", status=2).stderr
    site.catalog.write_text(good)
    edit_code(site, "(")
    assert "SyntaxError" in site.cli("reload", status=2).stderr
    for pid in site.workers():
        os.kill(pid, signal.SIGKILL)
    assert site.run("version")["result"] == 1


def test_a_queued_job_whose_task_is_removed_fails_visibly_and_can_be_retried(site):
    site.start({"old": {"call": "tasks:echo"}}).ask("pause", queue="default", paused=True)
    id = site.wait(site.submit("old"), "queued")["id"]
    site.configure().ask("reload")
    site.ask("pause", queue="default", paused=False)
    assert "no longer in the catalog" in site.wait(id)["error"]["message"]
    site.configure({"old": {"call": "tasks:echo"}}).ask("reload")
    site.ask("retry", ids=[id])
    assert site.wait(id)["state"] == "succeeded"


def test_max_jobs_replaces_a_worker_and_no_counter_falls(site):
    site.start(workers=1, pool={"max_jobs": 5})
    site.drop([{"task": "echo"}] * 22)
    site.wait_for_count(22)
    pids = [job["pid"] for job in site.json("jobs")]
    assert sorted(map(pids.count, set(pids))) == [2, 5, 5, 5, 5]
    assert site.metric("workerd_worker_restarts_total", reason="max_jobs") == 4
    assert site.metric("workerd_attempts_total", task="echo", outcome="succeeded") == 22


def test_max_memory_replaces_a_worker_after_the_job_that_grew_it(site):
    site.start(workers=1, pool={"max_memory": "80MB"})
    jobs = [site.run("evaluate", code) for code in ("", "os.hoard = b'x' * 90_000_000", "")]
    assert jobs[0]["pid"] == jobs[1]["pid"] != jobs[2]["pid"] and jobs[1]["state"] == "succeeded"
    assert site.metric("workerd_worker_restarts_total", reason="max_memory") == 1


def test_the_pool_grows_to_max_while_jobs_wait_and_shrinks_to_min(site):
    site.start(pool={"size": {"min": 1, "max": 3}, "idle_timeout": 0.2})
    assert len(site.workers()) == 1
    site.drop([{"task": "hold"}] * 5)
    site.wait_for_count(3, "running")
    assert site.metric("workerd_workers_target") == site.metric("workerd_workers") == 3
    site.release()
    site.wait_for_count(5)
    until(lambda: len(site.workers()) == site.metric("workerd_workers_target") == 1)


def test_the_pool_does_not_grow_for_jobs_that_a_limit_holds_back(site):
    site.start(pool={"size": {"min": 2, "max": 9}}, queues={"one": {"slots": 1}})
    site.drop([{"task": "hold", "queue": "one"}] * 20)
    site.wait_for_count(1, "running")
    assert site.run("echo")["state"] == "succeeded" and len(site.workers()) == 2


def test_workers_that_die_as_they_start_are_tried_ever_more_slowly_until_they_live(site):
    (site.folder / "fragile.py").write_text(
        "import os, workerd\n"
        "def run(): return 'alive'\n"
        f"workerd.on_worker_start(lambda: os.path.exists('{site.folder}/broken') and 1 / 0)\n"
    )
    site.start({"fragile": {"call": "fragile:run"}}, workers=1)
    (site.folder / "broken").touch()
    os.kill(site.workers()[0], signal.SIGKILL)
    id = site.submit("fragile")

    def waits():
        return list(
            map(float, re.findall(r"workers cannot start.* restart_in=([\d.]+)", site.log()))
        )

    until(lambda: len(waits()) >= 3)
    assert waits()[0] < waits()[1] < waits()[2] and "ZeroDivisionError" in site.log()
    assert site.get("/healthz")[0] == 503
    (site.folder / "broken").unlink()
    assert site.wait(id)["result"] == "alive" and site.get("/healthz")[0] == 200


def test_scale_adds_workers_and_removes_them_without_cutting_a_job_off(site):
    site.start(workers=1).cli("scale", 3)
    assert len(site.workers()) == 3
    ids = [site.submit("hold") for _ in range(3)]
    site.wait_for_count(3, "running")
    site.cli("scale", 1)
    site.release()
    assert [outcomes(site.wait(id)) for id in ids] == [["succeeded"]] * 3
    until(lambda: len(site.workers()) == 1)
    site.cli("scale", 0, status=2)


def test_the_default_pool_has_a_worker_for_each_cpu_that_it_may_use(site):
    site.configure(pool={"size": None})
    cpu = {min(os.sched_getaffinity(0))}
    command = [*WORKERD, "start", "-c", site.catalog]
    subprocess.run(command, check=True, preexec_fn=lambda: os.sched_setaffinity(0, cpu))
    assert len(site.workers()) == 1


def test_restart_waits_for_running_jobs_and_holds_up_no_other(site):
    site.start()
    held = site.submit("hold")
    site.wait(held, "running")
    site.process.send_signal(signal.SIGUSR2)
    until(lambda: site.status()["restart_waits_for"])
    assert "It waits for a moment when no job is running" in site.cli("status").stdout
    assert site.run("echo")["state"] == "succeeded"
    site.release()
    assert site.process.wait(30) == 75
    assert outcomes(site.show(held)) == ["succeeded"]


def test_restart_does_not_run_into_a_broken_catalog(site):
    site.start()
    site.catalog.write_text("taks:")
    site.process.send_signal(signal.SIGUSR2)
    assert "workerd.yaml:1" in until(lambda: site.status()["restart_waits_for"])
    assert site.process.poll() is None
