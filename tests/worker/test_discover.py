import json
import subprocess
import sys

from workerd.worker.discover import discover, list_modules

LIBRARY = """
import abc
class Registered(type): ...
class Record(metaclass=Registered): ...
class Job:
    def run(self): ...
class Logging: ...
class Interface(abc.ABC):
    @abc.abstractmethod
    def run(self): ...
"""
CLASSES = """
import dataclasses, threading, typing, unittest
import common, library

class Runs:
    def run(self): return "ran"

class InheritedTask(common.Base): ...
class MixedTask(library.Logging, Runs): ...
class ImplementedTask(Runs, library.Interface): ...
class GenericTask(Runs, typing.Generic[typing.AnyStr]): ...
@dataclasses.dataclass
class DefaultedTask(Runs):
    size: int = 1

class RowTask(Runs, library.Record): ...
class ContextTask(library.Job):
    def __call__(self): ...
class PollTask(Runs, threading.Thread): ...
class TestSendTask(unittest.TestCase): ...
class RunnableTask(typing.Protocol):
    def run(self): ...
@dataclasses.dataclass
class ValueTask(Runs):
    owner: str
"""
WRAPPED = """
import functools
import workerd

def labelled(function):
    @functools.wraps(function)
    def wrapper(*args, **named):
        return [args, function(*args, **named)]
    return wrapper

class Proxy:
    def __init__(self, function): self.__wrapped__ = function
    def __getattr__(self, name): return getattr(self.__wrapped__, name)
    def __call__(self, *args, **named): return [args, self.__wrapped__(*args, **named)]

class Unbound:
    def __call__(self): ...
    @property
    def __wrapped__(self): raise RuntimeError("outside of a request")

request = Unbound()

@labelled
@workerd.task(priority=7, retries=1)
def outer(number): return number

@Proxy
@workerd.task
def proxied(number): return number

@workerd.task
def bare(number): return number

also_bare = labelled(bare)

@workerd.task
def calls(): return [proxied.job(3)["args"], bare.job(3)["args"]]
"""


def test_check_lists_only_the_classes_that_were_written_to_be_run(site):
    (site.folder / "site-packages").mkdir()
    (site.folder / "site-packages/library.py").write_text(LIBRARY)
    (site.folder / "common.py").write_text("class Base:\n    def run(self): ...")
    (site.folder / "work.py").write_text(CLASSES)
    site.configure({"mixed": {"retries": 1}}, discover=["work"], path=[".", "site-packages"])
    found = json.loads(site.cli("check", "--json").stdout)["discovered"]
    assert list(found) == ["defaulted", "generic", "implemented", "inherited", "mixed"]
    lines = [line.split() for line in site.cli("check").stdout.splitlines()]
    assert ["discovered", "mixed", "work:MixedTask.run"] in lines


def test_decorator_above_the_declaration_runs_as_in_a_call_by_hand(site):
    (site.folder / "work.py").write_text(WRAPPED)
    site.start(discover=["work"])
    job = site.run("outer", [3])
    assert (job["result"], job["priority"]) == ([[3], 3], 7)
    assert site.run("outer", [3, 4])["error"]["kind"] == "rejected"
    assert site.run("proxied", [3])["result"] == [[3], 3]
    assert site.run("bare", [3])["result"] == 3
    assert site.run("calls")["result"] == [[3], {"number": 3}]


def test_module_added_after_the_listing_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "listed").mkdir()
    (tmp_path / "listed/__init__.py").touch()
    (tmp_path / "listed/old.py").write_text("class OldTask:\n    def run(self): ...")
    monkeypatch.syspath_prepend(tmp_path)
    modules = list_modules(["listed", "listed.old"])
    (tmp_path / "listed/new.py").write_text("raise ImportError")
    assert (modules, list(discover(modules))) == (["listed", "listed.old"], ["old"])
    for name in modules:
        del sys.modules[name]


def test_full_names_tell_tasks_apart_in_the_submitter_and_the_worker(site):
    declared = "import workerd\n@workerd.task\ndef send(): return __name__\n"
    (site.folder / "shop").mkdir()
    (site.folder / "shop/__init__.py").write_text("import workerd; workerd.use_full_names('shop')")
    (site.folder / "shop/mail.py").write_text(declared)
    (site.folder / "shop/sms.py").write_text(declared + "class PurgeTask:\n    def run(self): ...")
    (site.folder / "shopping.py").write_text(declared)
    site.start(discover=["shopping", "shop"], workers=1)
    names = ["send", "shop.mail.send", "shop.sms.purge", "shop.sms.send"]
    assert list(site.json("check")["discovered"]) == names
    script = """
import workerd, shopping, shop.sms
for module in (shopping, shop.sms):
    print(module.send.using(reply=True).submit().result(30))
workerd.use_full_names()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=site.folder, capture_output=True)
    assert done.stdout.split() == [b"shopping", b"shop.sms"]
    assert b"use_full_names() comes after the tasks of shopping" in done.stderr


def test_every_apps_tasks_cannot_be_found_without_django(site):
    site.configure(discover=["*.tasks"])
    assert "DJANGO_SETTINGS_MODULE" in site.cli("check", status=2).stderr
