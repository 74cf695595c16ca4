"""Which ticks of a schedule become jobs, and which are skipped, and why.

A schedule's whole state is a cursor: every tick up to it has been dealt with. The store moves the
cursor and adds the jobs in one transaction, which makes a tick a job exactly once.
"""

import math
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from workerd.core import cron
from workerd.core.catalog import Catalog, Schedule
from workerd.core.cron import Cron
from workerd.core.parsing.zones import find_zone

GRACE = 10  # a running daemon may be this many seconds late for a tick without missing it
_WRONG_DATE = 25 * 3600  # a clock set back by more than this was showing another day
_MILLISECONDS = {"d": 86400_000, "h": 3600_000, "m": 60_000, "s": 1000, "ms": 1}


class Skip(StrEnum):
    MISSED = "missed"
    OVERLAP = "overlap"
    PAUSED = "paused"
    REJECTED = "rejected"  # by the store, for its `unique` or `after`


class Every(Struct, frozen=True):
    """Ticks a period apart. Whole milliseconds, so that no error adds up."""

    period: int
    phase: int = 0

    def next_after(self, moment: float) -> float:
        return self._tick(self._index(moment) + 1)

    def at_or_before(self, moment: float) -> float:
        return self._tick(self._index(moment))

    def count(self, after: float, until: float) -> int:
        return max(0, self._index(until) - self._index(after))

    def describe(self) -> str:
        rest = self.period
        parts = []
        for unit, size in _MILLISECONDS.items():
            number, rest = divmod(rest, size)
            if number:
                parts.append(f"{number}{unit}")
        return f"Every {''.join(parts)}"

    def _index(self, moment: float) -> int:
        index = (round(moment * 1000) - self.phase) // self.period
        return index - 1 if self._tick(index) > moment else index

    def _tick(self, index: int) -> float:
        return (self.phase + index * self.period) / 1000


class AtBoot(Struct, frozen=True):
    """`@reboot`, whose one tick no clock foretells."""

    def next_after(self, moment: float) -> float:
        return math.inf

    def count(self, after: float, until: float) -> int:
        return 0

    def describe(self) -> str:
        return "Once after each boot, when the daemon starts"


Timetable = Cron | Every | AtBoot


class Cursor(Struct, frozen=True):
    at: float  # for `every`, always on a tick, so it also holds the phase
    peak: float = 0  # the furthest it had come before a clock was set back
    rewinds: int = 0


class Decision(Struct, frozen=True):
    cursor: Cursor
    run: list[float]
    skipped: dict[Skip, int]


def zone_of(schedule: Schedule, catalog: Catalog) -> tzinfo | None:
    return find_zone(schedule.timezone or catalog.timezone)


def timetable_of(schedule: Schedule, zone: tzinfo | None) -> Timetable:
    if schedule.every is not None:
        return Every(round(schedule.every * 1000))
    return AtBoot() if cron.is_reboot(schedule.cron) else cron.parse(schedule.cron, zone)


def timing_of(timetable: Timetable) -> str:
    """Text that changes when the ticks do."""
    if isinstance(timetable, Cron):
        return f"{timetable.fields} {timetable.zone or ''}"
    return f"{timetable.period}ms" if isinstance(timetable, Every) else cron.REBOOT


def start_at(timetable: Timetable, moment: float, former: Cursor | None = None) -> Cursor:
    """The cursor of a schedule that is new or changed at `moment`, and so has missed nothing."""
    at = timetable.at_or_before(moment) if isinstance(timetable, Every) else moment
    if former is None:
        return Cursor(at)
    return _rewound(former, at) if former.at > moment else replace(former, at=at)


def next_tick(timetable: Timetable, cursor: Cursor) -> float:
    return _in_phase(timetable, cursor).next_after(cursor.at)


def upcoming(timetable: Timetable, cursor: Cursor, after: float) -> Iterator[float]:
    timetable = _in_phase(timetable, cursor)
    while (after := timetable.next_after(after)) < math.inf:
        yield after


def decide(
    schedule: Schedule,
    timetable: Timetable,
    cursor: Cursor,
    now: float,
    *,
    watching_since: float = 0,
    paused: bool = False,
    busy: bool = False,
) -> Decision:
    """Deal with every tick from the cursor up to `now`. `busy`: the last job has not ended."""
    timetable = _in_phase(timetable, cursor)
    first = timetable.next_after(cursor.at)
    if first > now:
        return Decision(cursor, [], {})
    due = 1 if timetable.next_after(first) > now else timetable.count(cursor.at, now)
    missed_until = max(watching_since, now - GRACE)
    missed = 0 if first > missed_until else timetable.count(cursor.at, min(missed_until, now))

    made_up = 0
    if schedule.missed == "run_all":
        made_up = min(missed, schedule.max_missed)
    elif schedule.missed == "run_once" and missed == due:  # else a tick that is on time serves
        made_up = 1
    count = max(due - missed + made_up, 1)  # the cursor needs the last tick in any case
    wanted = [first] if due == 1 else _latest(timetable, cursor.at, now, count)
    moved = replace(cursor, at=wanted[-1])
    if paused:
        return Decision(moved, [], {Skip.PAUSED: due})
    if missed == due and not made_up:
        wanted = []

    run = wanted
    if schedule.overlap == "skip":
        owed = made_up if schedule.missed == "run_all" else 0  # these wait in line instead
        run = wanted[:owed]
        if not busy and len(wanted) > owed:
            run.append(wanted[-1])
    skipped = {Skip.MISSED: missed - made_up, Skip.OVERLAP: len(wanted) - len(run)}
    return Decision(moved, run, {reason: count for reason, count in skipped.items() if count})


def runs_in_line(schedule: Schedule) -> bool:
    """Whether several of its jobs may exist at once, and must then run one at a time."""
    return schedule.overlap == "queue" or (schedule.overlap, schedule.missed) == ("skip", "run_all")


def after_clock_step(
    timetable: Timetable, cursor: Cursor, now: float, step: float
) -> tuple[Cursor, int]:
    """The cursor once the clock has jumped by `step` to `now`, and the ticks that it lost."""
    if isinstance(timetable, Every):  # keeps its pace, at whatever times the clock now shows
        at = round(min(cursor.at + step, now), 3)
        moved = _rewound(cursor, at) if at < cursor.at else replace(cursor, at=at)
        return moved, 0
    if step < 0:
        if isinstance(timetable, Cron) and cursor.at > now and _would_stall(timetable, now, -step):
            return _rewound(cursor, now), 0
        return cursor, 0
    if cursor.at < cursor.peak <= now:  # the clock is right again, and these ticks have had jobs
        cursor = replace(cursor, at=cursor.peak)
    jumped = timetable.count(cursor.at, now)
    if jumped < 2:
        return cursor, 0
    return replace(cursor, at=_latest(timetable, cursor.at, now, 2)[0]), jumped - 1


def job_id(name: str, tick: float, cursor: Cursor) -> str:
    """`name@tick`; a time that comes again because the clock was set back gets a suffix."""
    return f"{name}@{show_tick(tick)}" + (f".{cursor.rewinds}" if tick <= cursor.peak else "")


def show_tick(tick: float) -> str:
    text = datetime.fromtimestamp(tick, UTC).isoformat(timespec="milliseconds")
    return text.removesuffix("+00:00").removesuffix(".000") + "Z"


def _in_phase(timetable: Timetable, cursor: Cursor) -> Timetable:
    if isinstance(timetable, Every):
        return Every(timetable.period, round(cursor.at * 1000))
    return timetable


def _latest(timetable: Timetable, after: float, until: float, count: int) -> list[float]:
    """The last `count` ticks in (after, until], without walking through the earlier ones."""
    span = 1
    while until - span > after and timetable.count(until - span, until) < count:
        span *= 2
    tick = max(after, until - span)
    ticks: deque[float] = deque(maxlen=count)
    while (tick := timetable.next_after(tick)) <= until:
        ticks.append(tick)
    return list(ticks)


def _would_stall(timetable: Cron, now: float, set_back: float) -> bool:
    """Whether waiting for the clock to catch up is worse than passing the same times again."""
    tick = timetable.next_after(now)
    if tick == math.inf or round(set_back) < timetable.next_after(tick) - tick:
        return False
    return timetable.interval_like or set_back > _WRONG_DATE


def _rewound(cursor: Cursor, at: float) -> Cursor:
    return Cursor(at, max(cursor.peak, cursor.at), cursor.rewinds + 1)
