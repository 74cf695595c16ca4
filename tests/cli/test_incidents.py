"""In an incident, no command passes over what is wrong, or says that all is well."""

import json
import sqlite3
from contextlib import closing

from tests.notify_rig import Mailbox
from tests.rig import until

SHOP = """
import workerd

def a(): pass
def b(): pass
def c(): pass
def order(): return workerd.current_job().wait_for("approved")
"""
TASKS = {name: {"call": f"shop:{name}"} for name in ("a", "b", "c", "order")}


def doctor(site):
    return json.loads(site.cli("doctor", "--json", status=None).stdout)["daemon"]


def test_a_failed_reload_is_shown_until_one_succeeds(site):
    module = site.folder / "shop.py"
    module.write_text(SHOP)
    site.start(TASKS, workers=1)
    module.write_text("import not_installed")
    told = site.cli("reload", status=2).stderr
    assert told.count("Traceback") == 1 and "tasks.order: ModuleNotFoundError" in told
    assert told.endswith("the old catalog and code go on.\n")
    [line] = [each for each in site.cli("status").stdout.splitlines() if "reload failed" in each]
    assert "not_installed" in line
    assert [each["level"] for each in doctor(site)] == ["warning"]
    module.write_text(SHOP)
    site.cli("reload")
    assert "reload failed" not in site.cli("status").stdout and doctor(site) == []


def test_a_broken_module_is_one_problem_however_many_tasks_it_has(site):
    (site.folder / "shop.py").write_text("import not_installed")
    site.start(TASKS, workers=1)
    assert site.cli("status").stdout.splitlines()[0].endswith("ready, but unhealthy")
    [line] = site.get("/healthz")[1].splitlines()
    assert line.endswith("'not_installed' (and 3 other tasks)")
    [finding] = doctor(site)
    assert finding["message"] == line and "workerd check" in finding["fix"]


def test_doctor_gives_one_fix_for_what_the_daemon_has_found_too(site):
    site.start({"a": {"command": ["true"], "pool": "ml"}}, pools={"ml": {"env_file": "gone.env"}})
    assert "gone.env" in site.status()["problems"]["pool"]
    assert site.cli("doctor", status=1).stdout.count("env_file cannot be read") == 1


def test_a_mistake_in_the_catalog_locks_nobody_out_and_doctor_names_it(site):
    settings = {
        "notify": Mailbox(site.folder).settings,
        "schedules": {"nightly": {"task": "hold", "cron": "0 0 29 2 *"}},
    }
    site.start(workers=1, **settings)
    site.configure({"hold": {"timout": 1}}, **settings)
    assert "no alert is open" in site.cli("notify").stdout
    assert site.cli("schedules", "pause", "nightly").stdout == "paused the schedule nightly\n"
    assert 'unknown key "timout"' in doctor(site)[0]["message"]
    site.stop()
    assert "timout" in site.cli("schedules", "run", "nightly", status=2).stderr


def test_a_locked_store_is_listed_though_it_cannot_keep_its_alert(site):
    site.start(workers=1, notify=Mailbox(site.folder).settings)
    with closing(sqlite3.connect(site.state / "jobs.db", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        site.submit("hold")
        until(lambda: "store" in site.status()["problems"])
        assert "store is unhealthy" in site.cli("notify").stdout
        assert doctor(site)[0]["fix"].startswith("fuser -v")


def test_the_jobs_of_a_killed_daemon_do_not_pass_for_running(site):
    site.start(workers=1, notify=Mailbox(site.folder).settings)
    id = site.wait(site.submit("hold"), "running")["id"]
    commands = (["jobs"], ["show", id], ["notify"])
    assert [site.cli(*words).stderr for words in commands] == ["", "", ""]
    site.kill()
    for words in commands:
        assert "workerd is not running" in site.cli(*words).stderr
    assert f"pid {site.process.pid} was not stopped" in site.cli("status", status=3).stderr
    site.release()
    site.start().stop()
    assert "was not stopped" not in site.cli("status", status=3).stderr


def test_resume_of_the_wrong_queue_names_the_paused_one(site):
    site.start(workers=1, queues={"mail": {}})
    site.cli("pause", "mail")
    done = site.cli("resume")
    assert done.stdout == "the queue default was not paused\n"
    assert done.stderr == "still paused: mail\n"
    done = site.cli("resume", "mail")
    assert (done.stdout, done.stderr) == ("resumed the queue mail\n", "")


def test_a_signal_under_another_name_says_what_the_job_waits_for(site):
    (site.folder / "shop.py").write_text(SHOP)
    site.start(TASKS, workers=1)
    id = site.wait(site.submit("order"), "waiting")["id"]
    assert 'still waits for "approved"' in site.cli("signal", id, "aproved").stderr
    assert site.cli("signal", id, "approved").stderr == ""


def test_a_list_that_is_cut_says_so(site):
    site.start(workers=1)
    site.release()
    site.drop([{"task": "hold"}] * 3)
    site.wait_for_count(3)
    cut = site.cli("jobs", "--limit", 2)
    assert len(cut.stdout.splitlines()) == 3 and "raise --limit" in cut.stderr
    assert site.cli("jobs", "--limit", 3).stderr == site.cli("jobs", "--limit", 0).stderr == ""


def test_a_missed_tick_is_listed_until_a_job_succeeds(site):
    schedules = {"often": {"task": "hold", "every": "100ms", "missed": "skip"}}
    site.start(workers=1, schedules=schedules)
    until(lambda: site.counts()["running"])
    site.kill()
    site.start()
    until(lambda: "missed a tick" in site.cli("schedules").stdout)
    site.release()
    until(lambda: "missed a tick" not in site.cli("schedules").stdout)


def test_the_runbooks_variable_shows_the_line_of_a_crash(site):
    (site.folder / "shop.py").write_text("import ctypes\ndef a():\n    ctypes.string_at(0)\n")
    site.start({"a": TASKS["a"]}, workers=1, pool={"env": {"PYTHONFAULTHANDLER": "1"}})
    assert 'shop.py", line 3 in a' in site.cli("logs", site.run("a")["id"]).stdout
