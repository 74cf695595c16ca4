"""What a developer runs needs nothing that only Linux has."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.manual import shell

APP = """
import pathlib, subprocess, time
from datetime import date
import workerd

@workerd.task
def year(day: date) -> int:
    workerd.current_job().progress(1, 1)
    return day.year

@workerd.task(concurrency=2)
async def shout(text): return text.upper()

@workerd.task
def leave_running(): subprocess.Popen(["sh", "-c", "sleep 0.2; echo late >late"])

@workerd.task(timeout="200ms")
def hang(): time.sleep(600)
"""
TEST = """
from datetime import date
import workerd
from shop import shout, year

def test_inline(workerd_inline):
    year.submit(date(2030, 1, 2))
    shout.submit("hi")
    workerd.Client().submit("greet", {"name": "Ann"})
    assert workerd_inline.results() == [2030, "HI", "Ann\\n"]
"""
TASKS = {
    "greet": {"command": ["echo", "{name}"]},
    "script": {"builtin": "script", "args": {"path": "hello.py"}},
    "pack": {"builtin": "backup", "roots": ["."]},
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """An environment with this one's packages, whose Python has lost what is Linux's own."""
    folder = tmp_path_factory.mktemp("laptop")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    shutil.copy(Path(__file__).with_name("not_linux.py"), packages)
    ours = sysconfig.get_path("purelib")
    (packages / "laptop.pth").write_text(f"import not_linux, site; site.addsitedir({ours!r})")
    return folder / "bin"


@pytest.fixture
def run(site, programs):
    (site.folder / "shop.py").write_text(APP)
    (site.folder / "hello.py").write_text("print('hello')")
    site.configure(TASKS, workers=1, discover=["shop"])
    return lambda line: shell(f'workerd() {{ python -m workerd "$@"; }}; {line}', site, programs)


def test_daemon_says_that_it_needs_linux(run):
    assert "AttributeError" in run("! python -c 'import select; select.epoll' 2>&1")
    assert "needs Linux" in run("! workerd run 2>&1")
    assert "needs Linux" in run("! workerd start 2>&1")


@pytest.mark.parametrize("preload", [False, True])
def test_check_finds_tasks_and_gives_up_on_an_import_that_hangs(site, run, preload):
    site.configure(TASKS, discover=["shop"], pool={"preload": preload})
    assert "year" in json.loads(run("workerd check --json"))["discovered"]
    (site.folder / "shop.py").write_text("import time; time.sleep(600)")
    site.configure(discover=["shop"], pool={"preload": preload, "start_timeout": "300ms"})
    assert "start_timeout" in run("! workerd check 2>&1")


def test_try_runs_each_kind_of_task(site, run):
    assert run("workerd try year day=2030-01-02").split() == ["2030"]
    assert run("workerd try greet name=Ann").split() == ["Ann"]
    assert run("workerd try script").split() == ["hello"]
    run("mkdir data; touch data/a; workerd try pack source=data zip=data.zip")
    assert (site.folder / "data.zip").exists()
    assert run("workerd try leave_running >/dev/null; cat late") == "late\n"
    assert json.loads(run("! workerd try hang --json"))["error"]["kind"] == "timeout"


def test_inline_fixture_runs_jobs(site, run):
    (site.folder / "test_shop.py").write_text(TEST)
    options = "-q -p workerd.testing --disable-plugin-autoload"
    assert "1 passed" in run(f"python -m pytest {options} test_shop.py")


def test_client_submits_to_a_spool_and_waits(site, run):
    site.start()
    submit = "shop.shout.using(reply=True, delay=0.1, id='a').submit('hi').result(30)"
    assert run(f'python -c "import shop; print({submit})"') == "HI\n"
    assert run("workerd submit shout text=ho --wait").split() == ["HO"]
