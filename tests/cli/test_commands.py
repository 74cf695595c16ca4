import json
import os
import pty
import subprocess

import pytest

from tests.rig import WORKERD, alive, outcomes, until
from workerd.cli import command_names, main

CATALOG = {
    "queues": {"held": {}},
    "tasks": {name: {"call": "tasks:flaky"} for name in ("listed", "replayed", "spared")},
}


@pytest.fixture
def command(capfd):
    """Runs the command in this process, which is quicker. Returns its stdout and stderr."""

    def run(site, *words, status=0):
        assert main([*map(str, words), "-c", str(site.catalog)]) == status
        return capfd.readouterr()

    return run


def on_a_terminal(site, *words):
    ours, theirs = pty.openpty()
    argv = [*WORKERD, *words, "-c", site.catalog]
    with subprocess.Popen(
        argv, stdout=theirs, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "150"}
    ):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:
                shown += screen.read(4096)
    return shown.decode()


@pytest.mark.parametrize("name", command_names())
def test_every_command_has_help_and_takes_a_catalog(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert "-c FILE" in capsys.readouterr().out


def test_wrong_usage_exits_2_with_the_nearest_command(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["stauts"])
    assert 'did you mean "status"' in capsys.readouterr().err


def test_init_writes_a_catalog_that_passes_check_and_overwrites_nothing(tmp_path, capfd):
    assert main(["init", str(tmp_path)]) == 0
    subprocess.run([*WORKERD, "check"], cwd=tmp_path, check=True)
    (tmp_path / "workerd.yaml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 1
    assert (tmp_path / "workerd.yaml").read_text() == "mine"


def test_init_leaves_a_projects_own_tasks_module_alone(tmp_path, capfd):
    (tmp_path / "tasks.py").write_text("mine = 1")
    assert main(["init", str(tmp_path)]) == 0
    subprocess.run([*WORKERD, "try", "hello"], cwd=tmp_path, check=True)
    assert (tmp_path / "tasks.py").read_text() == "mine = 1"


def test_check_reports_the_catalogs_mistakes_and_the_codes_at_once(site):
    (site.folder / "broken.py").write_text("raise OSError('at import')")
    site.catalog.write_text(
        "tasks:\n"
        "  a: {call: 'tasks:ecko'}\n"
        "  b: {call: 'broken:run'}\n"
        "  c: {command: [no-such-program]}\n"
        "  d: {call: 'tasks:echo', timout: 5}\n"
        "  e: {call: 'tasks:echo', concurrency: 5}\n"
        "  f: {builtin: clean, args: {expirse: 1d}}\n"
    )
    problems = json.loads(site.cli("check", "--json", status=2).stdout)["problems"]
    causes = ['"echo"?', "at import", "not found", '"timeout"?', "async def", '"expires"?']
    assert len(problems) == len(causes)
    for line, (problem, cause) in enumerate(zip(problems, causes, strict=True), 2):
        assert problem.startswith(f"{site.catalog}:{line}: ") and cause in problem


def test_try_runs_one_job_with_no_daemon_and_stores_nothing(site):
    site.configure({"sleep": {"timeout": 0.2}, "say": {"command": ["echo", "{word}"]}})
    done = site.cli("try", "evaluate", "code=print('log'); result = [os.getcwd()]")
    assert (json.loads(done.stdout), done.stderr) == ([str(site.folder)], "log\n")
    assert site.cli("try", "say", "word=1.10").stdout == "1.10\n"
    assert "in boom" in site.cli("try", "boom", status=1).stderr
    assert "timeout" in site.cli("try", "sleep", "--args", "60", status=1).stderr
    assert not site.state.exists() and not site.spool.exists()


def test_status_has_the_pid_workers_jobs_and_queues(site, command):
    job = site.start().wait(site.submit("hold"), "running")
    site.run("boom")
    status = json.loads(command(site, "status", "--json").out)
    assert status["pid"] == site.process.pid and list(status["queues"]) == ["default"]
    busy = [(w["pid"], w["job"]) for w in status["workers"] if w["state"] == "busy"]
    assert busy == [(job["pid"], job["id"])]
    states = ["scheduled", "waiting", "queued", "succeeded", "cancelled", "expired"]
    assert status["jobs"] == {**dict.fromkeys(states, 0), "running": 1, "failed": 1}
    assert f"{job['pid']}  " in command(site, "status").out


def test_jobs_lists_the_newest_first_within_a_filter_and_a_limit(shared, command):
    shared.drop([{"id": f"l{n}", "task": "listed", "args": n % 2} for n in range(600)])
    until(lambda: all(shared.wait(f"l{n}") for n in (598, 599)))

    def ids(*words):
        listing = command(shared, "jobs", "--task", "listed", "--json", *words).out
        return [int(job["id"][1:]) for job in json.loads(listing)]

    assert ids("--limit", 0) == list(range(599, -1, -1)) and len(ids()) == 50
    until(lambda: ids("--state", "FAILED", "--limit", 3) == [599, 597, 595])
    assert ids("--since", "1h", "--limit", 1) == [599] and ids("--queue", "held") == []


def test_jobs_show_and_logs_need_no_daemon_and_no_sound_catalog(site, command):
    site.configure()
    assert command(site, "jobs", "--json").out == "[]\n"
    job = site.start({"evaluate": {"retries": 1, "backoff": 0}}).run("evaluate", "print(7); 1 / 0")
    site.stop()
    site.configure({"echo": {"timout": 1}})
    assert "ZeroDivisionError" in command(site, "jobs").out
    assert "Traceback" in command(site, "show", job["id"]).out
    assert command(site, "logs", job["id"]) == ("7\n7\n", "--- attempt 1\n--- attempt 2\n")
    assert json.loads(command(site, "logs", job["id"], "--json").out)[1]["output"] == "7\n"
    for name in ("show", "logs"):
        assert "no job" in command(site, name, "nobody", status=1).err


def test_a_daemon_can_be_seen_and_stopped_though_its_catalog_no_longer_parses(site, command):
    id = site.start(state="state").run("echo")["id"]
    store = f"store: {site.base['store']}\n" if "store" in site.base else ""
    site.catalog.write_text(f"tasks: [\nstate: state\n{store}")
    assert "workerd.yaml:" in command(site, "status").err and id in command(site, "jobs").out
    command(site, "reload", status=2)
    command(site, "stop")
    assert "workerd.yaml:" in command(site, "status", status=2).err


def test_logs_follows_a_job_until_it_ends(shared):
    id = shared.submit("evaluate", "print('early'); import tasks; tasks.hold(); print('late')")
    argv = [*WORKERD, "logs", "-f", id, "-c", shared.catalog]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "early\n"
        shared.release()
        assert follower.stdout.read() == "late\n"
    assert follower.returncode == 0


def test_cancel_ends_a_running_jobs_whole_tree(shared, command):
    code = "import subprocess as s; print(s.Popen(['setsid', 'sleep', '600']).pid); time.sleep(600)"
    id = shared.submit("evaluate", code)
    shared.wait(id, "running")
    child = int(until(lambda: shared.output(id)))
    assert command(shared, "cancel", id).out == "cancelled 1 job\n"
    assert outcomes(shared.wait(id)) == ["cancelled"] and not alive(child)
    assert "it has ended" in command(shared, "cancel", id, status=1).err


def test_a_cancelled_jobs_log_shows_where_it_was_and_none_of_workerds_frames(shared, command):
    id = shared.submit("evaluate", "print('begun'); time.sleep(600)")
    shared.wait(id, "running")
    until(lambda: shared.output(id))
    command(shared, "cancel", id)
    shared.wait(id)
    log = shared.output(id)
    assert "The job was stopped here" in log and "in evaluate" in log
    assert "Terminated" not in log and "runner.py" not in log


@pytest.mark.parametrize(
    ("report", "shown"), [("1500, 2000, 'orders'", "1500 of 2000: orders"), ("'3 MB'", "3 MB")]
)
def test_jobs_and_show_tell_how_far_a_running_job_is(shared, command, report, shown):
    code = f"import workerd; workerd.current_job().progress({report}); time.sleep(600)"
    id = shared.submit("evaluate", code)
    shared.wait(id, "running")
    until(lambda: shared.show(id)["progress"])
    assert shown in command(shared, "jobs", "--state", "running").out
    assert shown in command(shared, "show", id).out
    command(shared, "cancel", id)
    shared.wait(id)


def test_retry_ends_a_back_off_but_not_a_delay(site, command):
    site.start({"flaky": {"retries": 1, "backoff": "1h"}})
    failing, delayed = site.submit("flaky", 1, lock="a"), site.submit("echo", delay="1h")
    for id in (failing, delayed):
        site.wait(id, "scheduled")
    assert "add --state scheduled" in command(site, "retry", "--task", "flaky").err
    assert command(site, "retry", "--task", "echo").err == ""
    assert command(site, "retry", "--state", "scheduled").out == "retried 1 job\n"
    assert outcomes(site.wait(failing)) == ["failed", "succeeded"]
    assert "it is scheduled" in command(site, "retry", delayed, status=1).err
    assert site.show(delayed)["state"] == "scheduled"


def test_cancel_and_retry_take_a_filter_and_touch_nothing_else(shared, command):
    command(shared, "pause", "held")
    shared.drop(
        [
            {"task": "replayed", "args": 0, "queue": "held", "delay": n % 2 * 600}
            for n in range(1500)
        ]
    )
    spared = shared.wait(shared.submit("spared", 0, queue="held"), "queued")["id"]
    assert command(shared, "cancel", "--task", "replayed").out == "cancelled 1,500 jobs\n"
    assert shared.show(spared)["state"] == "queued"
    assert command(shared, "retry", "--task", "replayed").out == "retried 0 jobs\n"
    words = "retry", "--task", "replayed", "--state", "cancelled"
    assert command(shared, *words).out == "retried 1,500 jobs\n"
    command(shared, "resume", "held")
    until(lambda: shared.metric("workerd_jobs", queue="held", state="succeeded") == 1501)
    for name in ("cancel", "retry"):
        assert "ids or a filter" in command(shared, name, status=2).err


def test_a_filter_that_is_misspelt_says_so(shared, command):
    for name in ("jobs", "cancel", "retry"):
        assert 'did you mean "echo"' in command(shared, name, "--task", "ecko").err
        assert 'did you mean "held"' in command(shared, name, "--queue", "hled").err


def test_cancel_retry_and_pause_work_with_the_daemon_down(site, command):
    site.start()
    failed, delayed = site.run("flaky", 1)["id"], site.submit("echo", delay="1h", reply=True)
    site.wait(delayed, "scheduled")
    site.stop()
    for words in (("retry", failed), ("cancel", delayed), ("pause",)):
        command(site, *words)
    assert site.start().reply(delayed)["state"] == "cancelled"
    assert "paused" in site.show(failed)["waiting_for"]


def test_retry_rejected_takes_files_in_again(site, command):
    site.start().refusal([{"id": "late", "task": "added"}, {"task": "mark", "args": "once"}])
    site.configure({"added": {"call": "tasks:echo"}}).ask("reload")
    command(site, "retry", "--rejected")
    assert site.wait("late")["state"] == "succeeded"
    assert site.lines() == ["once"] and not list(site.rejected.iterdir())


def test_retry_rejected_goes_on_past_a_file_that_has_just_been_taken_in(site, command, monkeypatch):
    from workerd.spool import rejected

    site.start()
    for _ in range(2):
        site.refusal({"task": "unknown"})
    site.stop()
    listed = list(rejected.listing(str(site.spool)))
    rejected.take_in_again(str(site.spool), listed[0].name)
    monkeypatch.setattr(rejected, "listing", lambda _: listed)
    command(site, "retry", "--rejected")
    assert len(list(site.incoming.iterdir())) == 2


def test_a_rejected_file_that_goes_during_the_listing_is_left_out(site, monkeypatch):
    from workerd.spool import rejected

    site.rejected.mkdir(parents=True)
    for name in ("gone.json", "stays.json"):
        (site.rejected / name).touch()
    entries = list(rejected.entries_of(str(site.rejected)))
    (site.rejected / "gone.json").unlink()
    monkeypatch.setattr(rejected, "entries_of", lambda _: entries)
    assert [entry.name for entry in rejected.listing(str(site.spool))] == ["stays.json"]


def test_a_terminal_gets_colour_and_a_bar_but_no_escape_from_a_job(shared, command):
    id = shared.run("evaluate", "print('\x1b]0;x\x07'); raise OSError('\x1b]0;x\x07[red]')")["id"]
    shown = {name: on_a_terminal(shared, name, id) for name in ("show", "logs", "retry")}
    assert (
        "\x1b[31mfailed" in shown["show"] and "[red]" in shown["show"] and "1/1" in shown["retry"]
    )
    assert not any("\x1b]" in text for text in shown.values())
    assert "\x1b" not in command(shared, "jobs").out
