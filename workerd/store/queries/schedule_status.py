"""Schedules as people see them: in words, with the last outcome and the next ticks."""

from itertools import islice

from msgspec import Struct

from workerd.core import ticks
from workerd.core.catalog import Catalog
from workerd.core.record import rfc3339
from workerd.store import cursors
from workerd.store.cursors import ScheduleState
from workerd.store.db.database import Database
from workerd.store.schedules.ticking import timetable_of


class ScheduledJob(Struct):
    id: str
    state: str
    finished_at: str | None = None


class ScheduleStatus(Struct, kw_only=True):
    name: str
    task: str
    description: str
    timezone: str | None  # None is the host's
    paused: bool
    next: list[str]
    current: ScheduledJob | None  # its newest job, unless that has ended
    last: ScheduledJob | None  # the job that ended last
    last_success_at: str | None
    skipped: dict[str, int]  # ticks, by reason


def list_schedules(
    db: Database, catalog: Catalog, count: int, start: float | None
) -> list[ScheduleStatus]:
    with db.reading() as now:
        states = cursors.load(db)
        unended = cursors.unended(db, states.values())
    found = []
    for name, schedule in catalog.schedules.items():
        timetable = timetable_of(catalog, name)
        cursor = ticks.start_at(timetable, now)
        state = states.get(cursors.key_of(db, catalog, name)) or ScheduleState(cursor)
        if state.timing == ticks.timing_of(timetable):
            cursor = state.cursor
        after = max(now, cursor.at) if start is None else start
        current, last = unended.get(state.newest_job), state.last_end
        found.append(
            ScheduleStatus(
                name=name,
                task=schedule.job.get("task", ""),
                description=timetable.describe(),
                timezone=schedule.timezone or catalog.timezone or None,
                paused=state.paused,
                next=list(
                    map(ticks.show_tick, islice(ticks.upcoming(timetable, cursor, after), count))
                ),
                current=ScheduledJob(current.id, current.state) if current else None,
                last=ScheduledJob(last.id, last.state, rfc3339(last.finished_at)) if last else None,
                last_success_at=rfc3339(state.last_success),
                skipped={reason.value: 0 for reason in ticks.Skip} | state.skipped,
            )
        )
    return found
