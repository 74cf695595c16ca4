"""Schedules as people see them: in words, with the last outcome and the next ticks."""

from datetime import UTC, datetime
from itertools import islice
from typing import Literal

from msgspec import Struct

from workerd.core import ticks
from workerd.core.catalog import Catalog
from workerd.core.errors import storable
from workerd.core.parsing.zones import find_zone
from workerd.core.record import rfc3339
from workerd.store import cursors
from workerd.store.cursors import ScheduleState, Unended
from workerd.store.db.database import Database
from workerd.store.schedules import run_time
from workerd.store.schedules.run_time import Entry
from workerd.store.schedules.ticking import timetable_of


class ScheduledJob(Struct):
    id: str
    state: str
    finished_at: str | None = None


class ScheduleStatus(Struct, kw_only=True):
    name: str
    origin: Literal["catalog", "run_time"]
    task: str
    description: str
    timezone: str | None  # None is the host's
    paused: bool
    next: list[str]
    next_local: str | None  # the first of those, as clocks in its zone show it
    current: ScheduledJob | None  # its newest job, unless that has ended
    last: ScheduledJob | None  # the job that ended last
    last_success_at: str | None
    last_missed_at: str | None  # when it was last found to have lost a tick
    skipped: dict[str, int]  # ticks, by reason


class Choice(Struct, frozen=True):
    """Which to list: the catalog's, and then by name a page of those made at run time."""

    name: str | None = None  # just this one
    after: str = ""  # only those made at run time whose names follow this
    limit: int = 100  # of those made at run time


FIRST_PAGE = Choice()


def list_schedules(
    db: Database, catalog: Catalog, count: int, start: float | None, chosen: Choice
) -> list[ScheduleStatus]:
    with db.reading() as now:
        if chosen.name is None:
            entries = [] if chosen.after else _of_catalog(db, catalog, list(catalog.schedules), now)
            entries += run_time.page(db, storable(chosen.after), chosen.limit)
        elif chosen.name in catalog.schedules:
            entries = _of_catalog(db, catalog, [chosen.name], now)
        else:
            entries = list(filter(None, run_time.named(db, [storable(chosen.name)]).values()))
        unended = cursors.unended(db, (entry.state for entry in entries))
    return [_status_of(entry, catalog, unended, now, count, start) for entry in entries]


def _of_catalog(db: Database, catalog: Catalog, names: list[str], now: float) -> list[Entry]:
    states = cursors.load(db)
    entries = []
    for name in names:
        key = cursors.key_of(db, catalog, name)
        timetable = timetable_of(catalog, name)
        cursor = ticks.start_at(timetable, now)
        state = states.get(key) or ScheduleState(cursor)
        if state.timing != ticks.timing_of(timetable):  # no daemon has seen the change yet
            state.cursor = cursor
        entries.append(Entry(name, key, catalog.schedules[name], timetable, state))
    return entries


def _status_of(
    entry: Entry,
    catalog: Catalog,
    unended: dict[int, Unended],
    now: float,
    count: int,
    start: float | None,
) -> ScheduleStatus:
    state, schedule = entry.state, entry.schedule
    after = max(now, state.cursor.at) if start is None else start
    upcoming = list(islice(ticks.upcoming(entry.timetable, state.cursor, after), count))
    zone = schedule.timezone or ("" if entry.definition else catalog.timezone)
    current = unended.get(state.newest_job)
    last = state.last_end
    return ScheduleStatus(
        name=entry.name,
        origin="run_time" if entry.definition else "catalog",
        task=schedule.job.get("task", ""),
        description=entry.timetable.describe(),
        timezone=zone or None,
        paused=state.paused,
        next=list(map(ticks.show_tick, upcoming)),
        next_local=_on_the_clock(upcoming[0], zone) if upcoming else None,
        current=ScheduledJob(current.id, current.state) if current else None,
        last=ScheduledJob(last.id, last.state, rfc3339(last.finished_at)) if last else None,
        last_success_at=rfc3339(state.last_success),
        last_missed_at=rfc3339(state.last_missed or None),
        skipped={reason.value: 0 for reason in ticks.Skip} | state.skipped,
    )


def _on_the_clock(tick: float, zone: str) -> str:
    return f"{datetime.fromtimestamp(tick, UTC).astimezone(find_zone(zone)):%Y-%m-%d %H:%M:%S %Z}"
