import os
import subprocess
import sys

import pytest

from workerd import Fail


def test_the_smoke_test_capitalises_its_data_and_names_its_process(bench):
    test = bench.task("test", args={"seconds": 0})
    assert test("élan VITAL") == f"Élan VITAL.PID:{os.getpid()}"
    assert test({"data": 7}) == f"7.PID:{os.getpid()}"
    assert test() == f".PID:{os.getpid()}"


def test_the_smoke_test_sleeps_one_to_five_seconds_unless_told(bench, monkeypatch):
    naps = []
    monkeypatch.setattr("time.sleep", naps.append)
    test = bench.task("test")
    for _ in range(50):
        test("a")
    test(["a", "250ms"])
    assert naps.pop() == 0.25
    assert 1 <= min(naps) < max(naps) <= 5


@pytest.mark.parametrize(
    ("builtin", "fixed", "args"),
    [
        ("test", {"data": "a"}, "b"),
        ("test", {"data": "a"}, {"data": "a"}),
        ("clean", {"dirs": ["a"]}, ["b"]),
        ("clean", {"dirs": ["a"]}, "b"),
        ("grab", {"url": "http://127.0.0.1:1/"}, "http://127.0.0.1:1/"),
        ("backup", {"source": "a"}, ["b", "c.zip"]),
        ("script", {"path": "a.py"}, "b.py"),
    ],
)
def test_a_job_cannot_give_a_fixed_argument_in_any_form(bench, builtin, fixed, args):
    with pytest.raises(Fail, match=f"args.{next(iter(fixed))} is fixed by the catalog"):
        bench.task(builtin, args=fixed)(args)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"dirs": ["a"], "expire": 1}, 'did you mean "expires"'),
        ({"dirs": ["a"], "expires": "soon"}, 'args.expires: "soon" is not a duration'),
        ({"dirs": [""]}, "args.dirs: is empty"),
        ({"dirs": []}, "args.dirs: is an empty list"),
        ({"dirs": ["a\0"]}, "NUL"),
        ({"dirs": [{}]}, "is not text"),
        ({"dirs": "a", "pattern": "b/*"}, "args.pattern"),
    ],
)
def test_a_bad_argument_is_named_whether_a_job_or_the_catalog_gives_it(bench, args, message):
    with pytest.raises(Fail, match=message):
        bench.task("clean")(args)
    with pytest.raises(ValueError, match=message):
        bench.task("clean", args=args)


@pytest.mark.parametrize("args", [None, [], {}, {"dirs": None}])
def test_a_missing_argument_is_named(bench, args):
    with pytest.raises(Fail, match=r"args\.dirs is missing"):
        bench.task("clean")(args)


def test_only_grab_loads_an_http_library_before_its_first_job():
    code = """
import sys
from workerd.builtins import prepare
catalog = {"folder": "/", "outbound": {"allow": []}, "limits": {"result": 1}}
settings = {"roots": [], "allow_options": False, "interpreters": {}}
for name in "callback", "backup", "clean", "script", "test":
    prepare({"builtin": name, "args": {}, **settings}, catalog)
print(sorted({"aiohttp", "msgspec", "yaml", "rich", "ssl"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
