import pytest

from workerd import Fail, Retry
from workerd.api.context import Terminated, TurnOver
from workerd.worker.failures import deciding_error

APP = """
import asyncio, sys
import workerd

def broken(*_):
    raise LookupError

class Text(str):
    __format__ = __len__ = encode = broken

class Secretive(type):
    __getattribute__ = broken

class Delayed(workerd.Retry):
    def __init__(self):
        self.delay = object()

def odd(**members):
    return type("Odd", (Exception,), members)()

def caused():
    error = ValueError("outer")
    error.__cause__ = odd(__getattr__=broken)
    return error

ERRORS = {
    "str": lambda: odd(__str__=broken),
    "exit": lambda: odd(__str__=lambda _: sys.exit(3)),
    "text": lambda: odd(__str__=lambda _: Text("x")),
    "getattr": lambda: odd(__getattr__=broken),
    "notes": lambda: odd(__notes__=property(broken)),
    "traceback": lambda: odd(__traceback__=property(broken)),
    "bool": lambda: odd(__bool__=broken),
    "module": lambda: odd(__module__=None),
    "metaclass": lambda: Secretive("Odd", (Exception,), {})(),
    "cause": caused,
    "member": lambda: ExceptionGroup("several", [odd(__getattr__=broken)]),
    "syntax": lambda: SyntaxError("bad", ("file", "line", "column", 5)),
    "delay": Delayed,
}

@workerd.task(retries=0)
def throw(name):
    raise ERRORS[name]()

async def end(name):
    raise workerd.Fail("no such order") if name == "fail" else workerd.Retry(delay=0)

async def within(coroutine):
    async with asyncio.TaskGroup() as group:
        group.create_task(coroutine)

@workerd.task(retries=2, backoff="1h")
async def grouped(name):
    await within(within(end(name)))
"""


@pytest.fixture
def app(site):
    (site.folder / "odd.py").write_text(APP)
    site.start(discover=["odd"], workers=1)
    return site


def test_exception_that_cannot_be_formatted_fails_its_job_once(app):
    names = "str exit text getattr notes traceback bool module metaclass cause member syntax delay"
    pids = set()
    for name in names.split():
        job = app.run("throw", name)
        assert (name, job["attempts"], job["error"]["kind"]) == (name, 1, "exception")
        assert "in throw" in job["error"]["traceback"]
        pids.add(job["history"][0]["pid"])
    assert len(pids) == 1


def test_fail_and_retry_keep_their_meaning_in_task_groups(app):
    job = app.run("grouped", "fail")
    assert (job["attempts"], job["error"]["message"]) == (1, "no such order")
    assert "in end" in job["error"]["traceback"]
    assert app.run("grouped", "retry")["attempts"] == 3  # at once, and not after the back-off


def test_gravest_member_of_a_mixed_group_decides():
    def nested(members):
        return BaseExceptionGroup("outer", [BaseExceptionGroup("inner", members)])

    members = []
    for graver in (TurnOver(), Retry(delay=1), Retry(delay=9), OSError(), Fail(), Terminated()):
        members.append(graver)
        for group in (nested(members), nested(members[::-1])):
            assert deciding_error(group) is (group if type(graver) is OSError else graver)
