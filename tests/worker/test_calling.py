import runpy

import pytest

APP = """
import functools
import workerd

def with_cursor(function):
    @functools.wraps(function)
    def wrapper(*args, **named):
        if named.get("account") == "refused":
            raise TypeError("from the decorator")
        return function("cursor", *args, **named)
    return wrapper

def in_region(function):
    @functools.wraps(function)
    async def wrapper(*args, region="eu", **named):
        return [region, args, await function(*args, **named)]
    return wrapper

def lazily(function):
    @functools.wraps(function)
    def wrapper():
        return (function() for _ in range(1))
    return wrapper

@workerd.task(retries=1, backoff=0)
@with_cursor
def charge(cursor, account, cents=1):
    return [cursor, account, max(*[cents, 0])]

@workerd.task(retries=1, backoff=0)
@in_region
async def locate(shop):
    return shop

@workerd.task
def purge(*ids, **flags):
    return [ids, flags]

@workerd.task
@functools.cache
def double(number):
    return 2 * number

@workerd.task(retries=1)
def rows():
    yield 1

@workerd.task(retries=1)
async def stream():
    yield 1

@workerd.task(retries=1)
@lazily
def deferred(count=1):
    return 1
"""


@pytest.fixture
def app(site):
    (site.folder / "billing.py").write_text(APP)
    site.start(discover=["billing"])
    return site


def test_task_gets_the_call_as_it_was_made(app):
    tasks = runpy.run_path(app.folder / "billing.py")

    def result(name, /, *args, **named):
        return app.run(name, tasks[name].job(*args, **named)["args"])["result"]

    assert result("charge", "ann") == result("charge", account="ann") == ["cursor", "ann", 1]
    assert result("charge", "ann", cents=5) == ["cursor", "ann", 5]
    assert result("locate", 7, region="us") == ["us", [7], 7]
    assert result("purge", 1, 2, hard=True) == [[1, 2], {"hard": True}]
    assert result("purge", **{"*": [1]}) == [[], {"*": [1]}]
    assert result("double", 4) == 8


def test_only_arguments_that_cannot_be_passed_are_rejected(app):
    def ending(name, args):
        job = app.run(name, args)
        return job["error"]["kind"], job["attempts"]

    assert ending("charge", {"account": "ann", "cents": "five"}) == ("exception", 2)
    assert ending("charge", {"account": "refused"}) == ("exception", 2)
    assert ending("charge", {"acount": "ann"}) == ("rejected", 1)
    assert ending("locate", [1, 2]) == ("rejected", 1)
    assert ending("double", [1, 2]) == ("rejected", 1)
    assert ending("deferred", {"count": 2}) == ("rejected", 1)  # its wrapper takes none


def test_generator_fails_its_job_at_once(app):
    for name in ("rows", "stream", "deferred"):
        job = app.run(name)
        assert (job["state"], job["attempts"]) == ("failed", 1)
        assert "body was not run" in job["error"]["message"]
