"""Checks a schedule, and reads one that was sent as JSON."""

from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from workerd.core import cron, long_numbers
from workerd.core.catalog import Schedule
from workerd.core.errors import quoted, unknown
from workerd.core.parsing import values
from workerd.core.parsing.zones import find_zone
from workerd.core.request import Request, with_every_digit

SHORTEST_INTERVAL = 0.01
_FILLED_IN = ("job", "place")


def schedule_from(keys: dict[str, Any]) -> Schedule:
    """It has the keys of one in the catalog. Raises ValueError, which names the key at fault."""
    own, job = {}, {}
    for written, value in keys.items():
        key = written.lower().replace("-", "_")
        if key not in _PARSERS and key not in Request.__struct_fields__:
            raise ValueError(unknown("key", written, [*_PARSERS, *Request.__struct_fields__]))
        if value is None:
            continue
        try:
            if key in _PARSERS:
                own[key] = _PARSERS[key](long_numbers.rounded(value))
            else:
                job[key] = value
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    schedule = Schedule(**own, job=with_every_digit(job))
    if problems := check_schedule(schedule):
        raise ValueError("; ".join(f"{key}: {problem}" for key, problem in problems))
    return schedule


def _parser_of(hint: Any) -> Callable[[Any], Any]:
    """For a field of the catalog."""
    for mark in getattr(hint, "__metadata__", ()):
        if callable(mark):
            return mark  # type: ignore[no-any-return]
    if get_origin(hint) is Literal:
        return lambda value: _one_of(get_args(hint), value)
    if get_args(hint):  # it is annotated or optional
        return _parser_of(get_args(hint)[0])
    return values.boolean if hint is bool else _text


def _one_of(choices: tuple[str, ...], value: object) -> str:
    if (choice := str(value).lower()) not in choices:
        raise ValueError(unknown("value", value, choices))
    return choice


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{quoted(value)} is not text")
    return value


_PARSERS = {
    key: _parser_of(hint) for key, hint in Schedule.__annotations__.items() if key not in _FILLED_IN
}


def check_schedule(schedule: Schedule) -> list[tuple[str, str]]:
    """The key and the message of each mistake, but for those that any job can have."""
    problems = []
    if schedule.every is None and not schedule.cron.strip():
        problems.append(("cron", 'say when it ticks, as cron: "30 2 * * *" or every: 5m'))
    elif schedule.every is not None and schedule.cron:
        problems.append(("every", "give either cron or every, not both"))
    elif schedule.every is not None:
        if schedule.every < SHORTEST_INTERVAL:
            problems.append(("every", "is too short; write 10ms or more"))
    elif not cron.is_reboot(schedule.cron):
        try:
            cron.parse(schedule.cron, None)
        except ValueError as error:
            problems.append(("cron", str(error)))
    if problem := check_timezone(schedule.timezone):
        problems.append(("timezone", problem))
    for fixed, relative in (("run_at", "delay"), ("expires_at", "expires_in")):
        if schedule.job.get(fixed) is not None:
            problems.append((fixed, f"it would be the same for every tick; use {relative}"))
    for key in ("id", "revision"):
        if key in schedule.job:
            problems.append((key, f"a tick's {key} is made from its time; leave it out"))
    return problems


def check_timezone(name: str) -> str | None:
    try:
        find_zone(name)
    except ValueError as error:
        return str(error)
    return None
