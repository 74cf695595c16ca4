"""Pools that run as users of their own, below a daemon that root has started."""

import json
import os
import pwd
import shutil
import signal
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests import rig
from tests.rig import Site, alive, outcomes, tree, until
from tests.safety.test_malformed_messages import FORGE
from tests.system.languages import PHP_FILE
from workerd.linux import processes

DAEMON, SHOP, MAIL = map(pwd.getpwnam, ("daemon", "www-data", "mail"))
POOLS = {
    "shop": {"size": 1, "user": "www-data", "umask": "027", "nice": 7, "env_file": "shop.env"},
    "mail": {"size": 1, "user": "mail"},
    "root": {"size": {"min": 0, "max": 1}, "user": "root"},
}
TASKS = {
    "as_shop": {"call": "tasks:evaluate", "pool": "shop"},
    "as_mail": {"call": "tasks:evaluate", "pool": "mail"},
    "once_as_shop": {"call": "tasks:evaluate", "pool": "shop", "on_crash": "fail"},
    "shell": {"command": ["sh", "-c", "{0}"], "pool": "shop"},
    "slow": {"command": ["sleep", "600"], "pool": "mail", "timeout": 0.2},
    "who": {"command": ["id", "-un"], "pool": "root"},
}


def roots_site(python, monkeypatch):
    monkeypatch.setattr(rig, "WORKERD", [python, "-m", "workerd"])
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as made:
        os.chmod(folder, 0o755)
        write_secret(made.folder / "shop.env", "KEY=of the shop", 0o600)
        write_secret(made.folder / "app.env", "APP=of the daemon", 0o640)
        made.base = {"user": "daemon", "env_file": "app.env"}
        yield made


def write_secret(file, text, mode):
    file.write_text(text)
    file.chmod(mode)
    os.chown(file, 0, DAEMON.pw_gid)


@pytest.fixture
def site(public_python, monkeypatch):
    yield from roots_site(public_python, monkeypatch)


@pytest.fixture(scope="module")
def running(public_python):
    with pytest.MonkeyPatch.context() as monkeypatch:
        for made in roots_site(public_python, monkeypatch):
            yield made.start(TASKS, workers=1, pools=POOLS)


def uid_of(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("Uid:")[2].split()[0])


def spawner_of(site):
    [pid] = [each for each in processes.children(site.process.pid) if uid_of(each) == 0]
    return pid


def start_sleeping(site):
    """The job's id, and the pids of its worker and its command."""
    id = site.submit("shell", "exec sleep 600")
    site.wait(id, "running")
    [worker] = site.workers(job=id)
    until(lambda: len(tree(worker)) == 2)
    return id, tree(worker)


def test_job_has_its_pools_user_groups_home_umask_and_niceness(running):
    code = "result = os.getresuid(), os.getresgid(), os.getgroups(), os.umask(0), os.nice(0)"
    groups = os.getgrouplist("www-data", SHOP.pw_gid)
    for _ in range(2):
        expected = [[SHOP.pw_uid] * 3, [SHOP.pw_gid] * 3, groups, 0o027, os.nice(0) + 7]
        assert running.run("as_shop", code)["result"] == expected
    said = running.run("shell", 'echo "$HOME $USER $KEY $(umask)"')["result"]
    assert said == f"{SHOP.pw_dir} www-data of the shop 0027\n"
    assert running.run("who")["result"] == "root\n"
    assert running.run("evaluate", "result = os.getuid()")["result"] == DAEMON.pw_uid


def test_master_is_not_root(running):
    assert Path(f"/proc/{running.process.pid}/cmdline").read_text().startswith("workerd: master")
    assert uid_of(running.process.pid) == DAEMON.pw_uid


def test_job_can_open_its_output_by_name(running):
    job = running.run("as_shop", "with open('/dev/stderr', 'w') as file: file.write('hello')")
    assert running.output(job["id"]) == "hello"


def test_job_reaches_neither_the_store_nor_the_socket_nor_another_pools_secrets(running):
    [neighbour] = running.workers(pool="shop", runs="plain")
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('state/control.sock')"
    files = ["state/jobs.db", "shop.env", "app.env", f"/proc/{neighbour}/environ"]
    for code in [connect, *(f"open({file!r})" for file in files)]:
        assert "PermissionError" in running.run("as_mail", code)["error"]["message"]
    names = running.run("as_mail", "result = list(os.environ)")["result"]
    assert not {"KEY", "APP"} & set(names)


def test_job_cannot_have_another_pools_result_handed_to_a_child(running):
    secret = running.run("as_shop", "result = 'private'")["id"]
    gather = "result = workerd.current_job().gather('g', [{'task': 'as_mail', %s}])"
    assert running.run("as_mail", gather % "'args': 'result = 1'")["result"] == [1]
    refused = running.run("as_mail", gather % f"'args': '', 'after': '{secret}'")
    assert "cannot gather a child that has `after`" in refused["error"]["message"]


@pytest.mark.parametrize(
    "forgery",
    [
        "send('SUCCEEDED', b'{')",
        "send('SUCCEEDED', started=math.nan)",
        "send('SUCCEEDED', ended=1e300)",
        "send('PROGRESS', b'[]')",
        "send('CHECKPOINT', b'{')",
        "send('FAILED', b'[null, true, 1e300, null]')",
        """send('YIELDED', b'[null, null, 0, "{"]')""",
        """send('STEP', b'[0, ["succeeded", 1, 1, "step", "a", 1, 0, "{"]]')""",
        """send('STEP', b'[0, ["wait", 1, 1, "sleep", "a", 1, 1e300]]')""",
        "while True: send('PART')",
    ],
)
def test_forged_value_is_not_stored_and_costs_only_its_worker(running, forgery):
    job = running.run("once_as_shop", FORGE.format(forgery), reply=True)
    assert outcomes(job) == ["crash"]
    assert running.reply(job["id"])["state"] == "failed"


def test_another_users_job_keeps_progress_checkpoints_steps_and_a_long_result(running):
    code = """
job = workerd.current_job()
job.progress(1, 2, "half")
job.checkpoint({"at": "é"})
text = job.step("long", lambda: '"' * 10_000)
job.sleep("pause", "1ms")
result = text
"""
    assert running.run("as_shop", code)["result"] == '"' * 10_000


def test_another_users_code_cannot_name_a_task_that_only_the_catalog_may_start(site):
    (site.folder / "shop.py").write_text(
        "import workerd\n@workerd.task(on_failure='who')\ndef order(): pass"
    )
    pools = {**POOLS, "shop": {**POOLS["shop"], "discover": ["shop"]}}
    site.configure({**TASKS, "who": {**TASKS["who"], "submit": False}}, pools=pools)
    assert '"who" has `submit: false`' in site.cli("check", status=2).stderr


def test_roots_pool_gets_no_variable_that_leads_to_the_apps_code(site):
    tasks = {"look": {"command": ["sh", "-c", "echo [$PYTHONPATH]"], "pool": "root"}}
    site.configure(tasks, pools=POOLS, env={"PYTHONPATH": "/srv/shop"})
    assert site.cli("try", "look").stdout.strip() == "[]"


def test_job_cannot_replace_another_pools_job_through_a_child(running):
    other = running.wait(running.submit("as_shop", "", delay="1h", unique="k"), "scheduled")["id"]
    by_id = {"task": "as_mail", "args": "", "id": other, "replace": True}
    by_key = {"task": "as_shop", "args": "", "unique": "k", "replace": True}
    for child in (by_id, by_key):
        job = running.run("as_mail", f"workerd.current_job().gather('g', [{child}])")
        assert running.show(other)["state"] == "scheduled"
        assert "cannot gather a child that has `after` or `replace`" in job["error"]["message"]


def test_timeout_and_cancel_end_another_users_processes(running):
    assert running.run("slow")["error"]["kind"] == "timeout"
    id, pids = start_sleeping(running)
    running.ask("cancel", ids=[id])
    assert running.wait(id)["state"] == "cancelled"
    assert not any(map(alive, pids))


def test_death_of_a_template_costs_one_attempt_and_leaves_no_process(running):
    code = "workerd.current_job().attempt > 1 or (os.kill(os.getppid(), 9), time.sleep(600))"
    [worker] = running.workers(pool="mail", runs="plain")
    assert outcomes(running.run("as_mail", code)) == ["crash", "succeeded"]
    assert not alive(worker)


def test_check_and_try_run_each_pool_as_its_user(running):
    running.cli("check")
    assert running.cli("try", "shell", "--args", '"id -un; echo $KEY"').stdout.split("\n")[:2] == [
        "www-data",
        "of the shop",
    ]


def test_reload_changes_a_pools_user_and_secrets(site):
    site.start({"as_shop": TASKS["as_shop"]}, pools={"shop": POOLS["shop"]})
    (site.folder / "shop.env").write_text("KEY=new")
    site.configure({"as_shop": TASKS["as_shop"]}, pools={"shop": POOLS["shop"] | {"user": "mail"}})
    site.ask("reload")
    code = "result = os.getuid(), os.environ['KEY']"
    assert site.run("as_shop", code)["result"] == [MAIL.pw_uid, "new"]
    pids = tree(site.process.pid)
    site.stop()
    assert not any(map(alive, pids))


@pytest.mark.parametrize("victim", ["master", "spawner"])
def test_nothing_outlives_the_master_or_the_spawner(site, victim):
    site.start({"shell": TASKS["shell"]}, workers=1, pools={"shop": POOLS["shop"]})
    start_sleeping(site)
    pids = tree(site.process.pid)
    os.kill(site.process.pid if victim == "master" else spawner_of(site), signal.SIGKILL)
    assert site.process.wait(30) == (-signal.SIGKILL if victim == "master" else 1)
    until(lambda: not any(map(alive, pids)))


def test_daemon_whose_spawner_dies_during_the_start_exits_with_an_error(site):
    (site.folder / "endless.py").write_text("import time; time.sleep(600)")
    tasks = {"shell": TASKS["shell"], "endless": {"call": "endless:run"}}
    site.launch(tasks, workers=1, pools={"shop": POOLS["shop"]})
    until(lambda: (site.state / "control.sock").exists())
    os.kill(spawner_of(site), signal.SIGKILL)
    assert site.process.wait(30) == 1
    assert "the spawner was killed by SIGKILL" in site.log()


def test_pool_starts_only_once_its_files_are_roots_alone(site):
    os.chown(site.folder / "shop.env", DAEMON.pw_uid, -1)
    site.start({"as_shop": TASKS["as_shop"]}, workers=1, pools={"shop": POOLS["shop"]})
    problem = f"only root may be able to change {site.folder}/shop.env"
    assert problem in site.status()["pools"]["shop"]["problem"]
    [finding] = json.loads(site.cli("doctor", "--json", status=1).stdout)["users"]
    assert problem in finding["message"]
    assert os.system(finding["fix"]) == 0
    assert site.run("as_shop", "result = os.getuid()")["result"] == SHOP.pw_uid
    site.catalog.chmod(0o664)
    assert f"able to change {site.catalog}" in site.cli("reload", status=2).stderr


def test_check_doctor_and_reload_refuse_users_that_the_running_daemon_cannot_become(site):
    site.start(workers=1)
    assert not [pid for pid in tree(site.process.pid) if uid_of(pid) == 0]
    site.configure({"as_mail": TASKS["as_mail"]}, pools={"mail": POOLS["mail"]})
    for command in ("check", "doctor", "reload"):
        done = site.cli(command, status=None, env={"COLUMNS": "1000"})
        assert done.returncode
        assert "pools.mail.user: the daemon cannot run jobs as mail" in done.stdout + done.stderr


def test_daemon_that_would_stay_root_refuses_pools_with_users(site):
    site.base = {}
    site.configure(pools={"mail": POOLS["mail"]})
    assert "must not be root" in site.cli("run", status=2).stderr


def test_a_pools_worker_in_another_language_runs_as_its_user(site):
    code = f"require '{PHP_FILE.name}'; Workerd\\Worker::serve();"
    shutil.copy(PHP_FILE, site.folder)
    pools = {"shop": POOLS["shop"] | {"worker": ["php", "-r", code]}}
    site.start({"who": {"call": "posix_geteuid", "pool": "shop"}}, workers=1, pools=pools)
    assert site.run("who")["result"] == SHOP.pw_uid
