"""Each pool has its own workers, code and secrets, and its faults are its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.rig import outcomes, tree, until

LOOK = "import sys; result = [dict(os.environ), os.getcwd(), sys.prefix]"


def in_pool(pool, function="evaluate"):
    return {"call": f"tasks:{function}", "pool": pool}


def other_pythons():
    """One for each other version from 3.11 that is on the PATH or under pyenv."""
    folders = [*os.get_exec_path(), *Path.home().glob(".pyenv/versions/*/bin")]
    files = [file for each in folders for file in Path(each).glob("python3.1[1-9]")]
    found = {file.name: file for file in files if file.parent.name != "shims"}
    found.pop(f"python3.{sys.version_info.minor}", None)
    return list(found.values())


def test_a_pool_has_its_own_size_and_a_full_one_holds_up_no_other(site):
    site.start({"train": in_pool("ml", "hold")}, workers=1, pools={"ml": {"size": 2}})
    ids = [site.submit("train") for _ in range(3)]
    until(lambda: len(site.lines()) == 2)
    assert site.run("echo")["pid"] in site.workers(pool="default")
    assert len(site.lines()) == 2
    site.release()
    assert {site.wait(id)["pid"] for id in ids} == set(site.workers(pool="ml"))


def test_size_bounds_plain_and_command_jobs_together(site):
    script = "echo start >> ledger; until [ -e gate ]; do sleep 0.01; done"
    site.start({"shell": {"command": ["sh", "-c", script]}, "nap": {"concurrency": 2}})
    ids = [site.submit(task) for task in ("shell", "hold") * 2]
    until(lambda: len(site.lines()) == 2)
    site.run("nap", 0.2)
    assert len(site.lines()) == 2
    site.release()
    assert all(site.wait(id)["state"] == "succeeded" for id in ids)


def test_a_pool_has_its_own_folder_variables_secrets_and_virtualenv(site):
    (site.folder / "shop.env").write_text("SHOP_KEY=1")
    (site.folder / "ml.env").write_text("ML_KEY=2")
    venv.create(site.folder / "env", symlinks=True)
    ml = {"size": 1, "env": {"MODE": "ml"}, "env_file": "ml.env", "virtualenv": "env", "cwd": "env"}
    common = {"env": {"MODE": "shop", "STAGE": "live"}, "env_file": "shop.env"}
    site.configure({"look": in_pool("ml")}, pools={"ml": ml}, **common).start()
    names = ("MODE", "STAGE", "SHOP_KEY", "ML_KEY")
    env, *folders = site.run("look", LOOK)["result"]
    assert [env.get(name) for name in names] == ["ml", "live", None, "2"]
    assert folders == [str(site.folder / "env")] * 2
    env, *folders = site.run("evaluate", LOOK)["result"]
    assert [env.get(name) for name in names] == ["shop", "live", "1", None]
    assert folders == [str(site.folder), sys.prefix]
    assert "No module named 'msgspec'" in site.run("look", "import msgspec")["error"]["message"]


@pytest.mark.parametrize("python", other_pythons(), ids=lambda python: python.name)
def test_a_pool_runs_on_its_virtualenvs_python(site, python):
    subprocess.run([python, "-m", "venv", "--without-pip", site.folder / "env"], check=True)
    tasks = {
        "look": in_pool("new"),
        "shared": {**in_pool("new", "nap"), "concurrency": 2},
        "program": {"command": ["echo", "-n", "ran"], "pool": "new"},
    }
    site.start(tasks, workers=1, pools={"new": {"size": 1, "virtualenv": "env"}})
    job = site.run("look", "import sys; result = f'python3.{sys.version_info.minor}'")
    assert job["result"] == python.name
    assert Path(f"/proc/{job['pid']}/cmdline").read_bytes().startswith(b"async_worker")
    assert site.run("shared", id="shared")["result"] == "shared"
    assert site.run("program")["result"] == "ran"
    site.run("look", "workerd.current_job().submit('echo', 'sent', id='next')")
    assert site.wait("next")["result"] == "sent"


def test_each_pool_discovers_its_own_tasks_on_its_own_path(site):
    for name in ("red", "blue"):
        (site.folder / name).mkdir()
        text = f"import workerd\n@workerd.task\ndef {name}(): return __file__"
        (site.folder / name / "jobs.py").write_text(text)
    pools = {name: {"size": 1, "path": name, "discover": "jobs"} for name in ("red", "blue")}
    site.start(workers=1, pools=pools)
    for name in pools:
        job = site.run(name)
        assert job["result"].endswith(f"{name}/jobs.py") and [job["pid"]] == site.workers(pool=name)


def test_a_pool_with_min_0_has_no_process_while_idle(site):
    site.start(workers=1)
    usual = len(tree(site.process.pid))
    rare = {"size": {"min": 0, "max": 2}, "idle_timeout": 0.1}
    site.configure({"rare": in_pool("rare", "echo")}, workers=1, pools={"rare": rare}).cli("reload")
    for _ in range(2):
        until(lambda: len(tree(site.process.pid)) == usual)
        assert site.run("rare", "woken")["result"] == "woken"


def test_a_reload_moves_a_task_and_removes_its_pool_while_a_job_finishes_there(site):
    site.start({"train": in_pool("ml", "hold")}, workers=1, pools={"ml": {"size": 1}})
    ids = [site.submit("train") for _ in range(2)]
    until(site.lines)
    site.configure({"train": {"call": "tasks:hold"}}, workers=1).cli("reload")
    until(lambda: len(site.lines()) == 2)
    site.release()
    assert [outcomes(site.wait(id)) for id in ids] == [["succeeded"]] * 2
    until(lambda: "ml" not in site.status()["pools"])
    site.stop()


@pytest.mark.parametrize("fault", ["raise OSError('no GPU')", "os.abort()", "time.sleep(600)"])
def test_a_broken_import_leaves_the_other_pools_serving_and_its_jobs_waiting(site, fault):
    (site.folder / "model.py").write_text(f"import os, time\n{fault}")
    tasks = {"score": {"call": "model:score", "pool": "ml"}}
    site.start(tasks, workers=1, pools={"ml": {"size": 1, "start_timeout": 1}})
    waiting = site.submit("score")
    assert site.run("echo")["state"] == "succeeded"
    assert site.status()["pools"]["ml"]["problem"] and site.get("/healthz")[0] == 503
    (site.folder / "model.py").write_text("def score(): return 9")
    site.configure(tasks, workers=1, pools={"ml": {"size": 1}}).cli("reload")
    assert outcomes(site.wait(waiting)) == ["succeeded"]


def test_a_crash_loop_slows_down_and_leaves_the_other_pools_serving(site):
    (site.folder / "model.py").write_text(
        "import os, threading\ndef score(): pass\n"
        "if os.path.exists('broken'): threading.Timer(0.1, os._exit, [5]).start()"
    )
    site.start({"score": {"call": "model:score", "pool": "ml"}}, pools={"ml": {"size": 1}})
    (site.folder / "broken").touch()
    os.kill(*site.workers(pool="ml"), signal.SIGKILL)
    until(lambda: "restart_in=0.4" in site.log())
    assert site.run("echo")["state"] == "succeeded"
    (site.folder / "broken").unlink()
    assert site.run("score")["state"] == "succeeded"


@pytest.mark.parametrize(
    ("pools", "task", "complaint"),
    [
        ({"images": {}}, in_pool("imgaes"), 'unknown pool "imgaes"; did you mean "images"?'),
        ({"default": {}}, None, "the default pool's settings go under `pool:`"),
        ({"workerd": {}}, None, "that pool is workerd's own"),
        ({"ml": {"size": {"min": 3, "max": 2}}}, None, "pools.ml.size: min (3) is above max (2)"),
        ({"ml": {"virtualenv": "gone"}}, in_pool("ml"), "pools.ml.virtualenv: "),
        ({"ml": {"env_file": "gone.env"}}, in_pool("ml"), "gone.env: env_file cannot be read"),
        ({"ml": {"path": "empty"}}, in_pool("ml"), "No module named 'tasks'"),
        ({"ml": {}}, {"builtin": "test", "pool": "ml"}, "workerd runs this built-in itself"),
    ],
)
def test_check_says_what_is_wrong_with_a_pool(site, pools, task, complaint):
    site.configure({"it": task} if task else {}, pools=pools)
    assert complaint in site.cli("check", status=2).stderr


def test_built_ins_and_commands_never_meet_the_app(site):
    (site.folder / "aiohttp.py").write_text("raise ImportError('an old one')")
    (site.folder / "app.py").write_text(
        "import os\nos.environ['SET_BY_APP'] = '1'\nopen('ledger', 'a').write('import\\n')\n"
        "def run(): pass"
    )
    tasks = {
        "run": {"call": "app:run"},
        "fetch": {"builtin": "grab"},
        "variables": {"command": ["env"]},
    }
    own = f"127.0.0.1:{site.port}"
    env = {"PYTHONPATH": str(site.folder)}
    site.configure(tasks, workers=1, env=env, outbound={"allow": [own]}).start()
    assert site.workers(pool="workerd") == []
    job = site.run("fetch", f"http://{own}/healthz")
    assert job["state"] == "succeeded" and [job["pid"]] == site.workers(pool="workerd")
    assert "SET_BY_APP" not in site.run("variables")["result"]
    assert site.lines() == ["import"]


def test_a_start_serves_the_rest_and_recovers_when_each_missing_thing_returns(site):
    tasks = {
        "program": {"command": ["./report"]},
        "folder": {"call": "tasks:echo", "cwd": "exports"},
        "module": {"call": "billing:run"},
    }
    repairs = {
        "program": lambda: shutil.copy("/bin/true", site.folder / "report"),
        "folder": (site.folder / "exports").mkdir,
        "module": lambda: (site.folder / "billing.py").write_text("def run(): pass"),
    }
    site.start(tasks, workers=1)
    for task in tasks:
        site.submit(task, id=task)
    assert site.run("echo")["state"] == "succeeded"
    status, problem = site.get("/healthz")
    assert status == 503 and all(name in problem for name in ("report", "exports", "billing"))
    site.cli("check", status=2)
    site.cli("reload", status=2)
    for task, repair in repairs.items():
        assert site.show(task)["state"] == "queued"
        repair()
        assert outcomes(site.wait(task)) == ["succeeded"]
    until(lambda: site.get("/healthz")[0] == 200)


def test_a_reload_does_not_wait_for_a_recovery_that_hangs(site):
    site.start({"score": {"call": "model:score"}}, workers=1, pool={"start_timeout": 600})
    (site.folder / "model.py").write_text("import tasks\ntasks.hold()")
    until(site.lines)
    site.configure(workers=1).cli("reload")
    assert site.get("/healthz")[0] == 200


def test_try_imports_only_the_pool_of_its_task(site):
    (site.folder / "model.py").write_text("import tasks\ntasks.mark('imported')")
    site.configure(pools={"ml": {"discover": "model"}})
    assert site.cli("try", "echo", "value=it").stdout == "it\n" and site.lines() == []


def test_a_start_that_can_serve_no_task_fails(site):
    catalog = {"metrics": {"listen": False}, "tasks": {"only": {"command": ["./gone"]}}}
    site.catalog.write_text(json.dumps(catalog))
    assert '"./gone" was not found' in site.cli("run", status=2).stderr


def test_workerd_needs_none_of_the_calls_that_some_builds_of_python_lack(site):
    (site.folder / "sitecustomize.py").write_text("""
import os, signal
del os.memfd_create, os.pidfd_open, signal.pidfd_send_signal
def posix_spawn(*args, spawn=os.posix_spawn, setsid=False, **named):
    if setsid:
        raise NotImplementedError("setsid is not supported on this platform")
    return spawn(*args, **named)
os.posix_spawn = posix_spawn
""")
    lacking = {"PYTHONPATH": str(site.folder)}
    site.configure({"hello": {"command": ["echo", "hello"]}}, pass_env=["PYTHONPATH"])
    site.cli("check", env=os.environ | lacking)
    assert site.cli("try", "hello", env=os.environ | lacking).stdout.strip() == "hello"
    site.start(env=lacking)
    assert site.run("hello")["result"] == "hello\n"
    assert site.run("evaluate", "result = hasattr(os, 'memfd_create')")["result"] is False
    site.stop()
