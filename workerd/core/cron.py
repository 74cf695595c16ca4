"""The times that a cron expression names in a zone, in Unix seconds.

cronsim matches wall-clock readings, and this module turns them into instants, because cronsim's
own daylight-saving rules cover five fields only. A fixed time runs once a day whatever the clocks
do: right after a gap that holds it, and on the first pass of a repeated hour. An interval-like
expression ticks whenever the clock shows a match.
"""

import calendar
import math
import re
from bisect import bisect_left, bisect_right
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache

from cronsim import CronSim, CronSimError
from cronsim.cronsim import Field
from msgspec import Struct

from workerd.core.errors import quoted, unknown
from workerd.core.plural import plural

REBOOT = "@reboot"
_NAMED = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
# For each field: its name, what it takes, and how many values it has.
_FIELDS = (
    ("second", "0-59", 60),
    ("minute", "0-59", 60),
    ("hour", "0-23", 24),
    ("day of the month", "1-31, L, LW or 14W", 31),
    ("month", "1-12 or JAN-DEC", 12),
    ("day of the week", "0-7 or SUN-SAT", 7),
)
_LONG_NAME = re.compile(
    "JANUARY|FEBRUARY|MARCH|APRIL|JUNE|JULY|AUGUST|SEPTEMBER|OCTOBER|NOVEMBER|DECEMBER|"
    "SUNDAY|MONDAY|TUESDAY|WEDNESDAY|THURSDAY|FRIDAY|SATURDAY"
)
_NEAREST = re.compile(r"\b(\d\d?)W\b")  # the weekday nearest to that day, in its month
_MAX_LENGTH = 1000
_SECOND = timedelta(seconds=1)
_ANY_DAY = datetime(2000, 1, 1)


class Cron(Struct, frozen=True):
    fields: str  # always six, as cronsim reads them, but for a day such as 14W
    zone: tzinfo | None  # None is the host's
    interval_like: bool

    def next_after(self, moment: float) -> float:
        return _next_after(self, math.floor(moment))

    def count(self, after: float, until: float) -> int:
        """The number of ticks in (after, until], at a cost of one step a day."""
        total = 0
        while (tick := self.next_after(after)) <= until:
            start = int(tick)
            after = min(math.floor(until), start + 86399 - _seconds_into_day(self.wall(start)))
            if self.offset(start - 1) != self.offset(start):
                after = start  # moved here from a gap, so perhaps from another day
            elif self.offset(start) != self.offset(after):
                after = self.clock_change(start, after) - 1
            total += 1 + self._matches_up_to(after) - self._matches_up_to(start)
        return total

    def describe(self) -> str:
        words = CronSim(_NEAREST.sub(r"\1", self.fields), _ANY_DAY).explain()
        if _NEAREST.search(self.fields):
            words += ", or on the nearest weekday"
        return f"{words} ({self.zone})" if self.zone else words

    def wall(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None)

    def instants(self, wall: datetime) -> tuple[int, int]:
        """When the clock first and last shows `wall`. In a gap, the first is the greater."""
        first, last = (wall.replace(tzinfo=self.zone, fold=fold).timestamp() for fold in (0, 1))
        return int(first), int(last)

    def offset(self, moment: int) -> int:
        return calendar.timegm(self.wall(moment).timetuple()) - moment

    def clock_change(self, before: int, after: int) -> int:
        """The first second after `before` that has the offset of `after`."""
        offset = self.offset(after)
        seconds = range(before, after + 1)
        return seconds[bisect_left(seconds, True, key=lambda at: self.offset(at) == offset)]

    def _matches_up_to(self, moment: int) -> int:
        """How many times of day match, from midnight to the clock's reading at `moment`."""
        hours, minutes, seconds = _times_of_day(self.fields)
        wall = self.wall(moment)
        matches = bisect_left(hours, wall.hour) * len(minutes) * len(seconds)
        if wall.hour in hours:
            matches += bisect_left(minutes, wall.minute) * len(seconds)
            if wall.minute in minutes:
                matches += bisect_right(seconds, wall.second)
        return matches


def is_reboot(expression: str) -> bool:
    return expression.strip().lower() == REBOOT


def parse(expression: str, zone: tzinfo | None) -> Cron:
    """Raises ValueError, with the fix, for an expression that is wrong or never ticks."""
    fields, interval_like = _read(expression)
    return Cron(fields, zone, interval_like)


@lru_cache(maxsize=2048)
def _read(expression: str) -> tuple[str, bool]:
    if len(expression) > _MAX_LENGTH:
        raise ValueError(f"is over {_MAX_LENGTH} characters long")
    parts = [_read_field(index, part) for index, part in enumerate(_split(expression))]
    fields = " ".join(parts)
    if _NEAREST.search(fields) and parts[Field.DOW] != "*":
        raise ValueError(f"{parts[Field.DAY]} chooses the weekday, so the last field must be *")
    try:
        matcher = CronSim(_NEAREST.sub(r"\1", fields), _ANY_DAY)
        next(matcher)
    except (CronSimError, StopIteration):
        raise ValueError(
            f"{quoted(expression)} names a date that never comes; "
            "choose a day that the month has, or L for its last"
        ) from None
    # Debian's cron draws the line at a leading star; 0-23 means the same as one.
    has_star = parts[Field.MINUTE].startswith("*") or parts[Field.HOUR].startswith("*")
    return fields, has_star or len(matcher.hours) == 24


def _split(expression: str) -> list[str]:
    text = expression.strip().lower()
    if text.startswith("@every"):
        raise ValueError(f"write every: {text[6:].strip() or '5m'} in place of cron")
    if text.startswith("@") and text not in _NAMED:
        raise ValueError(unknown("name", text, [*_NAMED, REBOOT]))
    if f"@{text}" in _NAMED:
        raise ValueError(f'{quoted(expression)} lacks its @; write "@{text}"')
    parts = re.sub(r",\s+", ",", _NAMED.get(text, text)).upper().split()
    if len(parts) not in (5, 6):
        raise ValueError(
            f"{quoted(expression)} has {plural(len(parts), 'field')}; write five "
            '(minute hour day month weekday), as "30 2 * * *", or six with seconds first'
        )
    return parts if len(parts) == 6 else ["0", *parts]


def _read_field(index: int, written: str) -> str:
    name, allowed, size = _FIELDS[index]
    text = _LONG_NAME.sub(lambda word: word[0][:3], written)
    if text == "?" and index in (Field.DAY, Field.DOW):
        return "*"
    if index == Field.DOW:  # a range that ends on Sunday ends on day 7
        text = re.sub(r"\b(?!SUN|0+-)(\w+)-(SUN|0)\b", r"\1-7", text)
    try:
        is_nearest = index == Field.DAY and _NEAREST.fullmatch(text)
        Field(index).parse(text[:-1] if is_nearest else text)
    except (CronSimError, RecursionError):
        raise ValueError(
            f"{quoted(written)} is not a valid {name}; write {allowed}, *, a list (1,3), "
            "a rising range (1-5) or a step (*/2)"
        ) from None
    if any(int(step) > size for step in re.findall(r"/(\d+)", text)):
        raise ValueError(
            f"the step in {quoted(written)} is more than the {size} values of the {name}, so it "
            "would match only the first; for a fixed interval use every, as in every: 90m"
        )
    return text


@lru_cache(maxsize=256)  # schedules with the same expression ask the same in the same second
def _next_after(cron: Cron, moment: int) -> float:
    wall = cron.wall(moment)
    first, last = cron.instants(wall)
    if first == last:
        return _next_match(cron, wall, moment)
    set_back = cron.clock_change(first, last)
    if not cron.interval_like:
        return _next_match(cron, cron.wall(min(moment, set_back - 1)), moment)
    tick = _next_match(cron, wall, moment)
    if moment < set_back <= tick:  # the second pass comes before any later reading
        return _next_match(cron, cron.wall(set_back) - _SECOND, set_back - 1)
    return tick


def _next_match(cron: Cron, wall: datetime, moment: int) -> float:
    """The first instant after `moment` of the first match after `wall`."""
    while match := _match_after(cron.fields, wall):
        first, last = cron.instants(match)
        if first <= last:
            return first if first > moment else last
        set_forward = cron.clock_change(last, first)
        if not cron.interval_like:
            return set_forward
        wall = cron.wall(set_forward) - _SECOND
    return math.inf


def _match_after(fields: str, wall: datetime) -> datetime | None:
    nearest = _NEAREST.search(fields)
    if not nearest:
        return next(CronSim(fields, wall), None)
    day = int(nearest[1])
    around = _NEAREST.sub(f"{max(day - 2, 1)}-{min(day + 2, 31)}", fields)
    while match := next(CronSim(around, wall), None):
        if match.day == _weekday_near(match.year, match.month, day):
            return match
        wall = match.replace(hour=23, minute=59, second=59)
    return None


def _weekday_near(year: int, month: int, day: int) -> int | None:
    last = calendar.monthrange(year, month)[1]
    if day > last:
        return None
    near = [each for each in (day, day - 1, day + 1, day - 2, day + 2) if 1 <= each <= last]
    return next(each for each in near if calendar.weekday(year, month, each) < calendar.SATURDAY)


@lru_cache(maxsize=16)
def _times_of_day(fields: str) -> tuple[list[int], list[int], list[int]]:
    matcher = CronSim(_NEAREST.sub(r"\1", fields), _ANY_DAY)
    return sorted(matcher.hours), sorted(matcher.minutes), sorted(matcher.seconds)


def _seconds_into_day(wall: datetime) -> int:
    return wall.hour * 3600 + wall.minute * 60 + wall.second
