import re
import subprocess
import sys
from pathlib import Path

import pytest

import workerd
from tests.rig import until
from workerd.api.declare import Options
from workerd.core import catalog

APP = """
import asyncio, os, time
from datetime import timedelta
from pathlib import Path

import workerd
from elsewhere import imported

@workerd.task(cwd=Path("data"), env={"MODE": "fast", "PORT": 80}, args={"size": 64}, queue="slow")
def where(path, size):
    return [os.getcwd(), os.environ["MODE"], os.environ["PORT"], path, size]

urgent_where = where.using(priority=9)

@workerd.task(timeout="100ms", concurrency="4")
async def hang():
    await asyncio.sleep(60)

@workerd.task
def report(record):
    open("ledger", "a").write(record["task"] + "\\n")

@workerd.task(name="shop.fail", retries=5, backoff=timedelta(0), on_failure=report)
def fail(number=0):
    raise ValueError

Busy = type("NotImportable", (Exception,), {})

@workerd.task(retry_on=(Busy, OSError), backoff=0)
def drain(files: list[Path]):
    if len(files) > 1:
        raise workerd.Retry(args={"files": files[1:]})
    raise Busy if workerd.current_job().attempt < 4 else ValueError(files[0].suffix)

@workerd.task
def chain():
    return where.using(reply=True).submit("from a task").id
"""
ELSEWHERE = """
import workerd

@workerd.task(retries=2, backoff=0)
def imported():
    raise ValueError
"""


@pytest.fixture
def app(site):
    for folder in ("data", "shop"):
        (site.folder / folder).mkdir()
    (site.folder / "shop/__init__.py").touch()
    (site.folder / "shop/jobs.py").write_text(APP)
    (site.folder / "elsewhere.py").write_text(ELSEWHERE)
    site.base |= {"discover": ["shop"], "queues": {"slow": {"slots": 1}}}
    return site


def test_options_act_as_they_do_in_a_catalog(app):
    app.start()
    job = app.run("where", {"path": "a"})
    assert job["result"] == [str(app.folder / "data"), "fast", "80", "a", 64]
    assert job["queue"] == "slow"
    assert app.run("hang")["error"]["kind"] == "timeout"
    assert app.run("shop.fail")["attempts"] == 6
    until(lambda: app.lines() == ["shop.fail"])
    drained = app.run("drain", [["a.png", "b.gif"]])
    assert (drained["attempts"], drained["error"]["message"]) == (4, "ValueError: .gif")
    misfit = app.run("shop.fail", {"nmber": 1})
    assert (misfit["attempts"], misfit["error"]["kind"]) == (1, "rejected")
    assert app.wait(app.run("chain")["result"])["result"][3] == "from a task"
    app.drop({"task": "imported"}, "imported.json")
    assert 'unknown task "imported"' in app.reason("imported.json")


def test_catalog_wins_over_the_decorator(app):
    app.start({"shop.fail": {"retries": 1}, "where": {"cwd": ".", "queue": "default"}})
    assert app.run("shop.fail")["attempts"] == 2
    job = app.run("where", {"path": "a"})
    assert (job["result"][:2], job["queue"]) == ([str(app.folder), "fast"], "default")


def test_options_also_apply_when_the_catalog_names_the_function(app):
    app.start({"mine": {"call": "elsewhere:imported"}}, discover=[])
    assert app.run("mine")["attempts"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("timeout='soon'", 'bad.py:2: tasks.f: timeout: "soon" is not a duration'),
        ("retries=-1", 'bad.py:2: tasks.f.retries: "-1" is negative'),
        ("queue='nowhere'", 'bad.py:2: tasks.f.queue: unknown queue "nowhere"'),
        ("args={'a': {1}}", "bad.py:2: tasks.f: the option value {1}"),
        ("retry_on='OsError'", 'bad.py:2: tasks.f: builtins:OsError: unknown name "OsError"'),
        ("retry_on='json.JSONDecodeError'", "write MODULE:NAME, as in json:JSONDecodeError"),
        ("timout=3", 'unknown option "timout"; did you mean "timeout"?'),
        ("name='chain'", 'would both be the task "chain"'),
    ],
)
def test_check_names_a_bad_option_and_its_place(app, options, message):
    (app.folder / "shop/bad.py").write_text(f"import workerd\n@workerd.task({options})\ndef f(): 0")
    assert message in app.configure().cli("check", status=2).stderr


def test_options_are_the_catalogs_keys_for_a_function():
    others = {"call", "command", "builtin", "result", "allow_options", "roots", "stated", "place"}
    others.add("interpreters")
    others.add("pool")  # a declared task runs in the pool that discovers it
    others |= {"submit", "defaulted"}  # the command must know the first without an import
    assert set(Options.__annotations__) == set(catalog.Task.__struct_fields__) - others


@workerd.task
def resize(path, size=64, *, crop=False):
    return path, size


@workerd.task
def total(first, /, *rest, scale=1): ...


def test_task_is_still_its_function():
    assert (resize("a"), resize.__name__) == (("a", 64), "resize")


def test_arguments_are_sent_by_name_where_they_have_one():
    assert resize.job("a", crop=True) == {"task": "resize", "args": {"path": "a", "crop": True}}
    assert total.job(1, 2)["args"] == [1, 2]
    assert total.job(1, scale=2)["args"] == {"*args": [1], "scale": 2}
    assert resize.using(delay=5).using(lock="k").job("a").keys() == {
        "task",
        "args",
        "delay",
        "lock",
    }
    assert "delay" not in resize.job("a")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: resize.submit(), "resize(path, size, crop): missing a required argument: 'path'"),
        (lambda: resize.submit("a", sise=1), "unexpected keyword argument 'sise'"),
        (lambda: resize.submit_many([{"path": "a"}, {}]), "missing a required argument"),
        (lambda: workerd.task(lambda: 0), "a function at the top of a module"),
        (lambda: workerd.task("resize"), "options by name"),
    ],
)
def test_misuse_raises_in_the_caller(call, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        call()


def test_submit_is_typed_like_the_function(tmp_path):
    (tmp_path / "use.py").write_text(
        "import workerd\n"
        "@workerd.task(retries=3)\n"
        "def resize(path: str) -> int: return 1\n"
        "size: int = resize('a')\n"
        "resize.using(delay=5).submit(path='a').id.upper()\n"
        "resize.submit(path=1)\n"
        "resize.using(dealy=5)\n"
        "@workerd.task\n"
        "async def fetch(job: workerd.RunningJob) -> bytes: return b''\n"
        "later: workerd.Handle[bytes] = fetch.handle('earlier')\n"
        "text: str = resize.using(reply=True).submit('a').result()\n"
        "text = fetch.submit_many([])[0].result()\n"
        "text = workerd.Client().submit('any').result()\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file=", "--follow-imports=silent"]
    command += ["--no-site-packages", "--cache-dir=/dev/null", tmp_path / "use.py"]
    root = Path(workerd.__file__).parents[1]
    said = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    assert re.findall(r"use\.py:(\d+): error", said) == ["6", "7", "11", "12"], said
