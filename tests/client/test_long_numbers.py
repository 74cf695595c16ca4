"""A JSON number reaches a `Decimal` with all its digits, and anything else as a plain float."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pydantic
import pytest

from tests.worker import puppet
from workerd.api.typed import Misfit, from_json
from workerd.core import long_numbers

LONG = "12345678901234567.89"
EXACT, ROUNDED = Decimal(LONG), float(LONG)


@dataclass
class Line:
    price: Decimal
    weight: float
    extra: Any


class Order(pydantic.BaseModel):
    total: Decimal = Decimal(0)
    weight: float = 0


@dataclass
class Basket:
    orders: list[Order]


def read(text, annotation):
    return from_json(long_numbers.scan(text.replace("N", LONG), 0)[0], annotation)


@pytest.mark.parametrize(
    "text", [LONG, "0.1234567890123456789012", "-1e400", "1e-400", "9007199254740993e0", "19.99"]
)
def test_a_decimal_gets_every_digit(text):
    assert read(text, Decimal) == Decimal(text)


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (dict[str, list[Decimal | None]], '{"a": [N, null]}', {"a": [EXACT, None]}),
        (Line, '{"price": N, "weight": N, "extra": [N]}', Line(EXACT, ROUNDED, [ROUNDED])),
        (Order, '{"total": "N", "weight": N}', Order(total=EXACT, weight=ROUNDED)),
    ],
)
def test_a_decimal_inside_another_type_does_too(annotation, text, expected):
    assert read(text, annotation) == expected


@pytest.mark.parametrize(
    "annotation", [Any, list[float], tuple[float, ...], tuple[float], list[float | Decimal]]
)
def test_other_types_get_a_plain_float(annotation):
    [number] = read("[N]", annotation)
    assert type(number) is float and number == ROUNDED


@pytest.mark.parametrize(
    ("annotation", "text"), [(Order, '{"total": N}'), (Basket, '{"orders": [{"total": N}]}')]
)
def test_a_number_that_pydantic_would_round_is_refused(annotation, text):
    with pytest.raises(Misfit, match=f"would round {LONG}; send the number as text"):
        read(text, annotation)


APP = """
from decimal import Decimal
import workerd

@workerd.task
def typed(total: Decimal, other=None):
    return [str(total), type(other).__name__]

@workerd.task(concurrency=2)
async def shared(total: Decimal, other=None):
    return typed(total, other)

@workerd.task
def plain(total, other=None):
    return [repr(total), type(other).__name__]
"""
ARGS = f'{{"total": {LONG}, "other": {LONG}}}'
ECHO_THE_ORDER = "os.write(3, f'result {number} {json.dumps(value)}\\n'.encode())"


def test_the_digits_last_from_a_submitter_to_the_task(site):
    (site.folder / "shop.py").write_text(APP)
    gather = f'gather kids [{{"task": "typed", "args": {ARGS}}}]'
    (site.folder / "parent.sh").write_text(
        f"echo '{gather}' >&3; read -r word rest <&3; echo \"$rest\" >> ledger"
    )
    site.start({"parent": {"command": ["sh", "parent.sh"]}}, discover=["shop"])
    for task, total in {"typed": LONG, "shared": LONG, "plain": repr(ROUNDED)}.items():
        site.drop(f'{{"id": "{task}", "task": "{task}", "args": {ARGS}}}')
        assert site.wait(task)["result"] == [total, "float"]
    for command in (["submit", "--wait"], ["try"]):
        assert json.loads(site.cli(*command, "typed", "--args", ARGS).stdout) == [LONG, "float"]
    each = site.cli("submit", "typed", "--args", ARGS, "--each", "other", input="a\n")
    assert site.wait(each.stdout.strip())["result"] == [LONG, "str"]
    site.run("parent")
    assert json.loads(site.lines()[-1]) == [[LONG, "float"]]


def configure_with_long(site, tasks, **settings):
    """The text "N" becomes the number, which Python has no way to write into a catalog."""
    (site.folder / "shop.py").write_text(APP)
    site.configure(tasks, **settings)
    site.catalog.write_text(re.sub(r"""["']?\bN\b["']?""", LONG, site.catalog.read_text()))


def test_the_digits_last_from_the_catalog_to_the_task(site):
    args = {"total": "N", "other": "N"}
    tasks = {
        "typed": {"call": "shop:typed", "args": args},
        "plain": {"call": "shop:plain", "args": args},
        "shared": {"call": "shop:shared"},
        "parent": {"builtin": "multi", "args": {"shared": [args]}},
        "foreign": {**puppet.TASK, "args": {"total": "N"}},
    }
    configure_with_long(site, tasks, pools={"puppet": puppet.pool()})
    site.start()
    assert site.run("typed")["result"] == [LONG, "float"]
    assert site.run("plain")["result"] == [repr(ROUNDED), "float"]
    assert site.wait(site.run("parent")["id"] + "@1")["result"] == [LONG, "float"]
    given = json.dumps({"other": "N", "then": ECHO_THE_ORDER}).replace('"N"', LONG)
    site.drop(f'{{"id": "foreign", "task": "foreign", "args": {given}}}')
    assert site.wait("foreign")["result"].count(LONG) == 2


def test_the_digits_last_from_a_schedule_to_the_task(site):
    schedule = {"task": "typed", "every": "1000d", "args": {"total": "N", "other": "N"}}
    configure_with_long(site, {"typed": {"call": "shop:typed"}}, schedules={"written": schedule})
    site.start()
    site.cli("schedules", "put", "put", "--task", "typed", "--every", "1000d", "--args", ARGS)
    for name in ("written", "put"):
        id = site.cli("schedules", "run", name).stdout.strip()
        assert site.wait(id)["result"] == [LONG, "float"]


ASK = 'ask() { echo "$*" >&3; read -r answer rest <&3; echo "$answer $rest" >> ledger; }\n'


def test_the_digits_last_through_a_command(site):
    (site.folder / "echo.sh").write_text('echo "$1 $2" >> ledger; cat')
    command = ["sh", "echo.sh", "{total}", "{fixed}"]
    configure_with_long(
        site, {"echo": {"command": command, "args": {"fixed": "N"}, "result": "json"}}
    )
    site.start().drop(f'{{"id": "a", "task": "echo", "args": {ARGS}, "reply": true}}')
    site.reply("a")
    assert site.lines() == [f"{LONG} {LONG}"]
    result = json.loads((site.replies / "a.json").read_text(), parse_float=Decimal)["result"]
    assert result == {"total": EXACT, "other": EXACT, "fixed": EXACT}
    assert site.cli("show", "a").stdout.count(LONG) == 5


def test_the_digits_last_through_the_requests_of_a_command(site):
    requests = [f"checkpoint {LONG}", "saved", "results", 'gather kids [{"task": "first"}]']
    steps = f'ask step price; [ "$answer" = done ] || ask done "$rest" {LONG}\n'
    asked = "".join(f"ask '{request}'\n" for request in requests)
    (site.folder / "ask.sh").write_text(ASK + steps + asked)
    first = {"command": ["echo", LONG], "result": "json"}
    site.start({"first": first, "ask": {"command": ["sh", "ask.sh"]}})
    site.run("ask", after=site.run("first", id="a")["id"])
    replayed = [line.strip() for line in site.lines()[-5:]]
    assert replayed == [f"done {LONG}", "continue", LONG, f'{{"a":{LONG}}}', f"done [{LONG}]"]
