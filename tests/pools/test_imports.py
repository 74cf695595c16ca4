"""What the app's import makes belongs to one worker, and every worker gets the same release."""

import os
import signal
import socket
import venv

import pytest

from tests.rig import until

APP = """
import multiprocessing, os, signal, time, uuid
TOKEN, IMPORTED_BY = uuid.uuid4().hex, os.getpid()
LOCK = multiprocessing.get_context("fork").Lock()
print("the app says hello")

def meet(count):
    with open("ledger", "a") as ledger:
        ledger.write("here\\n")
    while len(open("ledger").readlines()) < count:
        time.sleep(0.005)
    return TOKEN, IMPORTED_BY

def locked(die=False):
    with LOCK:
        if die:
            os.kill(os.getpid(), signal.SIGKILL)
"""
TASKS = {"meet": {"call": "app:meet"}, "locked": {"call": "app:locked", "on_crash": "fail"}}


def meet(site, count):
    return [site.wait(id) for id in [site.submit("meet", count) for _ in range(count)]]


def replace_workers(site):
    old = site.workers(pool="default")
    for pid in old:
        os.kill(pid, signal.SIGKILL)
    until(lambda: set(site.workers(state="idle")) - set(old))


def test_each_worker_imports_the_app_itself(site):
    (site.folder / "app.py").write_text(APP)
    jobs = meet(site.start(TASKS, workers=3), 3)
    assert len({job["result"][0] for job in jobs}) == 3
    assert all(job["result"][1] == job["pid"] for job in jobs)


def test_a_lock_that_a_killed_worker_held_blocks_no_later_job(site):
    (site.folder / "app.py").write_text(APP)
    site.start(TASKS)
    assert site.run("locked", True)["error"]["kind"] == "crash"
    assert site.run("locked")["state"] == "succeeded"


def test_with_preload_the_workers_share_one_import(site):
    (site.folder / "app.py").write_text(APP)
    jobs = meet(site.start(TASKS, workers=3, pool={"preload": True}), 3)
    [(_, importer)] = {tuple(job["result"]) for job in jobs}
    assert len({importer, *(job["pid"] for job in jobs)}) == 4


def test_what_an_import_prints_is_no_part_of_an_answer(site):
    (site.folder / "app.py").write_text(APP)
    site.configure(TASKS)
    assert site.json("check")["problems"] == []
    tried = site.cli("try", "echo", "value=it")
    assert tried.stdout == "it\n" and "the app says hello" in tried.stderr


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("import socket; kept = socket.create_connection(ADDRESS)", "a socket to 127.0.0.1:"),
        ("import asyncio; kept = asyncio.new_event_loop()", "a socket with no address"),
        (
            "import threading, time\n"
            "threading.Thread(target=time.sleep, args=[600], name='poller', daemon=True).start()",
            'the thread "poller"',
        ),
        ("import subprocess; kept = subprocess.Popen(['sleep', '600'])", 'process "sleep"'),
    ],
    ids=["socket", "loop", "thread", "process"],
)
def test_preload_refuses_what_forks_cannot_share_and_names_it(site, code, named):
    with socket.create_server(("127.0.0.1", 0)) as server:
        text = f"ADDRESS = {server.getsockname()}\n{code}\ndef run(): pass"
        (site.folder / "app.py").write_text(text)
        site.configure({"run": {"call": "app:run"}}, pool={"preload": True})
        assert named in site.cli("run", status=2).stderr
        site.configure({"run": {"call": "app:run"}}).cli("check")


def test_preload_accepts_a_socket_that_the_import_has_let_go_of(site):
    (site.folder / "app.py").write_text("import socket\nsocket.socketpair()\ndef run(): pass")
    site.configure({"run": {"call": "app:run"}}, pool={"preload": True}).cli("check")


def write_release(folder, name):
    """`colorsys` is also the name of one of Python's own modules."""
    (folder / "shop").mkdir(parents=True, exist_ok=True)
    (folder / "colorsys.py").write_text(f"NAME = {name!r}")
    (folder / "shop/__init__.py").write_text("")
    (folder / "shop/parts.py").write_text(f"NAME = {name!r}")
    (folder / "shop/jobs.py").write_text(
        "import colorsys, workerd\nfrom . import parts\n"
        f"@workerd.task\ndef release(): return [{name!r}, parts.NAME, colorsys.NAME]"
    )


@pytest.mark.parametrize("preload", [False, True])
def test_a_replaced_worker_gets_the_old_code_after_a_broken_deploy_in_place(site, preload):
    write_release(site.folder, "old")
    site.start(discover=["shop"], pool={"preload": preload})
    write_release(site.folder, "new")
    (site.folder / "shop/parts.py").unlink()
    (site.folder / "shop/added.py").write_text("def broken(:")
    assert "SyntaxError" in site.cli("reload", status=2).stderr
    replace_workers(site)
    assert site.run("release")["result"] == ["old"] * 3
    assert site.get("/healthz")[0] == 200

    write_release(site.folder, "new")
    (site.folder / "shop/added.py").unlink()
    site.cli("reload")
    assert site.run("release")["result"] == ["new"] * 3


@pytest.mark.parametrize("alone", [False, True], ids=["beside other tasks", "alone in its pool"])
def test_an_import_that_fails_for_a_while_comes_back_on_the_same_release(site, alone):
    module = site.folder / "orders.py"
    module.write_text("import os\nassert not os.path.exists('down')\ndef release(): return 'old'")
    pool = "orders" if alone else "default"
    tasks = {"release": {"call": "orders:release", "pool": pool}}
    site.start(tasks, workers=1, pools={"orders": {"size": 1}})
    module.write_text("def release(): return 'not yet released'")
    (site.folder / "down").touch()
    os.kill(*site.workers(pool=pool), signal.SIGKILL)
    until(lambda: site.status()["pools"][pool]["problem"])
    waiting = site.submit("release")
    assert site.run("echo")["state"] == "succeeded"
    (site.folder / "down").unlink()
    assert site.wait(waiting)["result"] == "old"
    until(lambda: site.get("/healthz")[0] == 200)


def test_a_flipped_symlink_reaches_no_worker_before_a_reload(site):
    for name in ("one", "two"):
        write_release(site.folder / name, name)
        (site.folder / name / "late.py").write_text(f"NAME = {name!r}")
    current, late = site.folder / "current", "import late; result = late.NAME"
    current.symlink_to("one")
    site.start(discover=["shop"], path=["current", "."])
    current.unlink()
    current.symlink_to("two")
    replace_workers(site)
    assert site.run("release")["result"] == ["one"] * 3
    assert site.run("evaluate", late)["result"] == "one"
    site.cli("reload")
    assert site.run("release")["result"] == ["two"] * 3


def test_a_module_of_an_editable_install_is_kept_too(site):
    venv.create(site.folder / "env", symlinks=True)
    [packages] = (site.folder / "env/lib").glob("python*/site-packages")
    source = site.folder / "elsewhere.py"
    source.write_text("def release(): return 'old'")
    (packages / "finder.pth").write_text("import finder\n")
    (packages / "finder.py").write_text(f"""
import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "editable":
            return importlib.util.spec_from_file_location(name, {str(source)!r})
sys.meta_path.append(Finder())
""")
    site.start({"release": {"call": "editable:release"}}, virtualenv="env")
    source.write_text("def release(): return 'newer'")
    replace_workers(site)
    assert site.run("release")["result"] == "old"
