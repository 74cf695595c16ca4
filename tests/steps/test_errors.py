"""A step's exception comes back in a replay as what the job caught."""

import json
import subprocess

import pytest

import workerd
from workerd.api.steps.errors import from_text, to_text


@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(2, "No such file", "/a"),
        KeyError("é\0"),
        TimeoutError(),
        json.JSONDecodeError("Expecting value", "{", 1),
        subprocess.CalledProcessError(3, ["ls"]),
        workerd.Fail("no"),
    ],
    ids=repr,
)
def test_class_text_and_plain_attributes_are_kept(error):
    again = from_text(to_text(error))
    assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))


def test_an_exception_whose_arguments_are_not_json_keeps_its_class():
    error = UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad")
    assert type(from_text(to_text(error))) is UnicodeDecodeError


def test_a_group_keeps_its_members():
    group = ExceptionGroup("two", [ValueError(1), ExceptionGroup("inner", [OSError()])])
    assert repr(from_text(to_text(group))) == repr(group)


def test_a_class_that_new_code_lacks_gives_way_to_its_base():
    text = to_text(type("Gone", (LookupError,), {})("why")).replace(":Gone", ":Renamed")
    assert repr(from_text(text)) == "LookupError('why')"
