"""Arguments and results follow annotations."""

import collections
import dataclasses
import enum
import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, Optional, TypedDict
from uuid import UUID

import pydantic
import pytest

import workerd
from workerd.api.typed import Misfit, checked_json, from_json
from workerd.core.jsontext import encode

WHEN = datetime(2031, 5, 6, 7, 8, 9, 10, UTC)
KEY = UUID(int=7)


class Size(enum.Enum):
    LARGE = "L"


class Tier(enum.StrEnum):
    GOLD = "gold"


class Buyer(pydantic.BaseModel, strict=True):
    born: date
    mail: str = pydantic.Field(alias="e-mail")


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@dataclasses.dataclass
class Line:
    price: Decimal
    file: Path | None = None
    buyer: Buyer | None = None
    extra: Any = None


@dataclasses.dataclass
class GiftLine(Line):
    note: str = ""


class Stay(TypedDict):
    until: date
    guests: int


class Point(NamedTuple):
    x: Decimal


class FrozenTime(datetime): ...


class Promise:
    __module__ = "django.utils.functional"

    def __str__(self):
        return "Hallo"


BUYER = Buyer(born=date(1990, 1, 2), **{"e-mail": "b@example.org"})
BUYER_JSON = {"born": "1990-01-02", "e-mail": "b@example.org"}


@pytest.mark.parametrize(
    ("annotation", "value", "travels_as"),
    [
        (datetime, WHEN, "2031-05-06T07:08:09.000010Z"),
        (datetime, datetime(2031, 5, 6), "2031-05-06T00:00:00"),
        (date, date(2031, 5, 6), "2031-05-06"),
        (time, time(7, 8), "07:08:00"),
        (timedelta, timedelta(days=1, seconds=2.5), "P1DT2.5S"),
        (Decimal, Decimal("12345678901234567890.10"), "12345678901234567890.10"),
        (NewType("Key", UUID), KEY, str(KEY)),
        (Annotated[bytes, "raw"], b"\xff\x00", "/wA="),
        (Path, Path("a/b.png"), "a/b.png"),
        (Size, Size.LARGE, "L"),
        (Literal[Tier.GOLD], Tier.GOLD, "gold"),
        (set[UUID], {KEY}, [str(KEY)]),
        (frozenset, frozenset({1}), [1]),
        (tuple[int, date], (1, date(2031, 5, 6)), [1, "2031-05-06"]),
        (tuple[int, ...], (1, 2), [1, 2]),
        (Sequence[Decimal | None], [None, Decimal(1)], [None, "1"]),
        (Mapping[int, Size], {1: Size.LARGE}, {"1": "L"}),
        (dict[date, int], {date(2031, 5, 6): 1}, {"2031-05-06": 1}),
        (Optional[UUID], None, None),  # noqa: UP045
        (date | datetime, WHEN, "2031-05-06T07:08:09.000010Z"),
        (str | UUID, str(KEY), str(KEY)),
        (int | Decimal, 3, 3),
        (Stay, {"until": date(2031, 5, 6), "guests": 2}, {"until": "2031-05-06", "guests": 2}),
        (Point, Point(Decimal(1)), ["1"]),
        (list[Line | Buyer], [BUYER], [BUYER_JSON]),
        (
            Line,
            Line(Decimal(2), Path("f"), BUYER),
            {"price": "2", "file": "f", "buyer": BUYER_JSON, "extra": None},
        ),
    ],
)
def test_a_value_travels_as_plain_json_and_arrives_as_its_type(annotation, value, travels_as):
    data = json.loads(encode(checked_json(value, annotation)))
    assert data == travels_as
    assert repr(from_json(data, annotation)) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "value", "arrives_as"),
    [
        (int, "7", "7"),
        (float, 7, 7),
        ([int], [7], [7]),
        (list[int], (1, "x"), [1, "x"]),
        (dict[str, int], collections.OrderedDict(a=None), {"a": None}),
        (Any, {"subject": Promise()}, {"subject": "Hallo"}),
        (str, Tier.GOLD, "gold"),
        (datetime, None, None),
        (datetime, FrozenTime(2031, 5, 6), datetime(2031, 5, 6)),
        (datetime, 1_935_817_689, WHEN.replace(microsecond=0)),
        (timedelta, 90, timedelta(seconds=90)),
        (Decimal, 19.99, Decimal("19.99")),
        (dict[int, str], [], {}),
    ],
)
def test_other_values_arrive_as_json_or_the_annotation_has_them(annotation, value, arrives_as):
    data = json.loads(encode(checked_json(value, annotation)))
    assert repr(from_json(data, annotation)) == repr(arrives_as)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Any, WHEN, "its datetime would arrive as str; annotate it as `datetime`"),
        (Any, Tier.GOLD, "its Tier would arrive as str; annotate it as `Tier`"),
        (list, [KEY, None], "annotate it as `list[UUID | None]`"),
        (dict, {1: "a"}, "its int keys would arrive as str; annotate it as `dict[int, str]`"),
        (dict, {"at": WHEN, "by": "me"}, "annotate it as `TypedDict(...)`"),
        (Any, {1: "a", "1": "b"}, "its keys would not arrive as they are"),
        (dict, {None: 1}, "use only text, or only numbers"),
        (set, {KEY}, "annotate it as `set[UUID]`"),
        (Any, (1, KEY), "annotate it as `tuple[int, UUID]`"),
        (str | bytes, b"x", "its bytes would arrive as str"),
        (Line, GiftLine(Decimal(1)), "its GiftLine would arrive as Line"),
        (Line, Line(Decimal(1), extra=KEY), "as str; annotate Line.extra as `UUID`"),
        (Login, Login(password="hunter2"), "its SecretStr would arrive with another value"),
        (list[date], ["2031-05-06", "soon"], "[1]: Invalid RFC3339 encoded date"),
        (Any, [object()], "a value of type object cannot travel as JSON"),
    ],
)
def test_a_value_that_would_change_on_the_way_is_refused(annotation, value, message):
    with pytest.raises(Misfit, match=re.escape(message)):
        checked_json(value, annotation)


def test_any_client_sends_a_lazy_translation_as_text(tmp_path):
    (tmp_path / "incoming").mkdir()
    workerd.Client(tmp_path).submit("greet", [Promise()])
    [file] = (tmp_path / "incoming").iterdir()
    assert json.loads(file.read_text())["args"] == ["Hallo"]


APP = """
from __future__ import annotations
import dataclasses, functools, sys
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING
import workerd

if TYPE_CHECKING:
    from uuid import UUID

@dataclasses.dataclass
class Receipt:
    total: Decimal
    days: set[date]

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **named):
        return function(*args, **named)
    return wrapper

@workerd.task(retries=2)
def charge(total: Decimal, *days: date, key: UUID = None) -> Receipt:
    return Receipt(total + Decimal("0.05"), set(days))

@workerd.task(concurrency=2, args={"times": "2"})
async def double(total: Decimal, times: Decimal) -> Decimal:
    return total * times

@workerd.task
def unannotated(value=None):
    return {"paid": Decimal("9.90")}

@workerd.task
@logged
def year(day: date, plus: int = 0) -> int:
    return day.year + plus

@workerd.task
def liar() -> date:
    return "never"
"""
CALLER = """
from datetime import date
from decimal import Decimal
from uuid import uuid4
import pytest, workerd
from shop import *

day = date(2031, 5, 6)
handle = charge.using(reply=True).submit(Decimal("1.10"), day)
assert handle.result(30) == Receipt(Decimal("1.15"), {day}) == charge.handle(handle.id).result(0)
assert handle.record()["result"] == {"total": "1.15", "days": ["2031-05-06"]}
[handle] = double.using(reply=True).submit_many([{"total": Decimal("0.1")}])
assert handle.result(30) == Decimal("0.2")
assert unannotated.using(reply=True).submit().result(30) == {"paid": "9.90"}
assert year.using(reply=True).submit(day, 1).result(30) == 2032
assert year.using(reply=True).submit(day=day).result(30) == 2031
with pytest.raises(TypeError, match="succeeded, but its result does not fit"):
    liar.using(reply=True).submit().result(30)
for call, message in [
    (lambda: unannotated.submit(day), "unannotated: value: its date .* annotate it as `date`"),
    (lambda: charge.submit(1, key=uuid4()), "key: .* name 'UUID' is not defined"),
    (lambda: year.submit(day), "argument 1: pass it by name"),
    (lambda: double.submit("much"), "double: total: Invalid decimal"),
]:
    with pytest.raises(workerd.InvalidJob, match=message):
        call()
"""


def test_types_reach_a_worker_and_come_back(site):
    (site.folder / "shop.py").write_text(APP)
    site.start(discover=["shop"])
    subprocess.run([sys.executable, "-c", CALLER], cwd=site.folder, check=True)
    misfit = site.run("charge", ["1", "May"])
    assert (misfit["attempts"], misfit["error"]["kind"]) == (1, "rejected")
    assert "charge(total, days, key): days: Invalid RFC3339" in misfit["error"]["message"]


def test_a_virtualenv_needs_no_library_for_types_and_plain_tasks_load_none(site):
    venv = [sys.executable, "-m", "venv", "--without-pip", site.folder / "env"]
    subprocess.run(venv, check=True)
    (site.folder / "shop.py").write_text(APP)
    (site.folder / "plain.py").write_text(
        "import sys\n"
        "def loaded(names: list[str], more: dict | None = None) -> list[str]:\n"
        "    return [name for name in names if name in sys.modules]\n"
    )
    tasks = {"loaded": {"call": "plain:loaded"}}
    site.start(tasks, virtualenv="env", pools={"typed": {"discover": ["shop"], "size": 1}})
    assert site.run("double", {"total": "1.10"})["result"] == "2.20"
    assert site.run("loaded", [["msgspec", "workerd.api.typed"]])["result"] == []
