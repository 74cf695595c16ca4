"""Schedules that are made at run time.

Such a schedule has the same row as one of the catalog, with its definition and the time of its next
tick added. An index on that time finds those that are due, so no daemon keeps any in memory.
"""

import math
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from workerd.core import ticks
from workerd.core.catalog import Schedule
from workerd.core.parsing.zones import find_zone
from workerd.store import cursors
from workerd.store.cursors import ScheduleState
from workerd.store.db.database import Database, Row

MOST_TICKED = 2000  # for one transaction

_SELECT = "SELECT name, standing, definition FROM schedules"
_DUE = f"{_SELECT} WHERE next_at <= ? ORDER BY next_at LIMIT {MOST_TICKED}"
_NAMED = f"{_SELECT} WHERE name IN ?"
_PAGE = f"{_SELECT} WHERE name > ? AND definition IS NOT NULL ORDER BY name LIMIT ?"
_NEXT = "SELECT min(next_at) FROM schedules WHERE next_at IS NOT NULL"
_BRING_FORWARD = "UPDATE schedules SET next_at = ? WHERE next_at > ?"
_REMOVE_NAMED = "DELETE FROM schedules WHERE name IN ? AND definition IS NOT NULL RETURNING name"
_OVERDUE = "SELECT name FROM schedules WHERE expected_by <= ? ORDER BY expected_by LIMIT ?"
_NEXT_DEADLINE = "SELECT min(expected_by) FROM schedules WHERE expected_by > ?"
_PROGRESS = (*cursors.COLUMNS, "next_at")


class Definition(Struct, omit_defaults=True, gc=False):
    """A schedule, and who made it. Its jobs belong to the same submitter."""

    schedule: Schedule
    dropped_by: int | None = None
    sender: str | None = None


class Entry(Struct, gc=False):
    """A schedule of either kind, with its row."""

    name: str
    key: str
    schedule: Schedule
    timetable: ticks.Timetable
    state: ScheduleState
    definition: Definition | None = None  # None for one of the catalog

    @property
    def next_tick(self) -> float:
        return ticks.next_tick(self.timetable, self.state.cursor)


# The numbers in a schedule's job stay as they were written, since a tick only encodes them again.
_decode = msgspec.json.Decoder(Definition, float_hook=msgspec.Raw).decode


def entry_of(row: Row) -> Entry:
    name, state, text = row
    definition = _decode(text)
    schedule = definition.schedule
    timetable = ticks.timetable_of(schedule, find_zone(schedule.timezone))
    return Entry(name, name, schedule, timetable, cursors.decode(state), definition)


def due(db: Database, now: float) -> dict[str, Row]:
    """The rows of the first that are due, by name."""
    return {row[0]: row for row in db.rows(_DUE, now)}


def named(db: Database, names: Iterable[str]) -> dict[str, Entry | None]:
    """A name that some host's catalog has gives None."""
    found = db.rows(_NAMED, list(names))
    return {row[0]: entry_of(row) if row[2] else None for row in found}


def page(db: Database, after: str, count: int) -> list[Entry]:
    return list(map(entry_of, db.rows(_PAGE, after, count)))


def next_due(db: Database) -> float:
    [(moment,)] = db.rows(_NEXT)
    return math.inf if moment is None else float(moment)


def overdue(db: Database, now: float, most: int) -> list[str]:
    """The names of those whose `expect_success_within` has run out, the longest ago first."""
    return [name for (name,) in db.rows(_OVERDUE, now, most)]


def next_deadline(db: Database, now: float) -> float:
    [(moment,)] = db.rows(_NEXT_DEADLINE, now)
    return math.inf if moment is None else float(moment)


def save(db: Database, entries: Iterable[Entry]) -> None:
    rows = [(*_progress(each), msgspec.json.encode(each.definition).decode()) for each in entries]
    cursors.upsert(db, (*_PROGRESS, "definition"), rows)


def save_progress(db: Database, entries: Iterable[Entry]) -> None:
    db.update("schedules", _PROGRESS, list(map(_progress, entries)))


def _progress(entry: Entry) -> Row:
    tick = entry.next_tick
    return *cursors.row_of(entry.key, entry.state), None if tick == math.inf else tick


def put_off(db: Database, names: list[str], until: float) -> None:
    db.update("schedules", ("name", "next_at"), [(name, until) for name in names])


def bring_forward(db: Database, now: float) -> None:
    """Have every one looked at, since the clock has been set back."""
    db.run(_BRING_FORWARD, now, now)


def remove_named(db: Database, names: list[str]) -> list[str]:
    """Remove those that have these names, which are the catalog's. Returns the ones removed."""
    return [name for (name,) in db.rows(_REMOVE_NAMED, names)] if names else []
