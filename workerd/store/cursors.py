"""The schedules table: one row a schedule, however long it runs."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from workerd.core.catalog import Catalog
from workerd.core.cron import is_reboot
from workerd.core.job import Job, State
from workerd.core.ticks import Cursor
from workerd.store.db.database import Database, Row

COLUMNS = ("name", "standing", "expected_by")
_OF_CATALOGS = "SELECT name, standing FROM schedules WHERE definition IS NULL"
_BY_KEY = "SELECT name, standing FROM schedules WHERE name IN ?"
_UNENDED = """
    SELECT seq, id, state, due_at, attempts FROM jobs WHERE seq IN ? AND finished_at IS NULL
"""


class LastEnd(Struct, array_like=True):
    id: str
    state: str
    finished_at: float


class Unended(NamedTuple):
    id: str
    state: str
    due_at: float
    attempts: int


class ScheduleState(Struct, omit_defaults=True):
    """A schedule's cursor and its last outcome. It outlives the jobs that it speaks of."""

    cursor: Cursor
    timing: str = ""  # what the cursor was made for
    host_id: str = msgspec.field(default="", name="home")  # the daemon that last moved it
    paused: bool = False
    newest_job: int = 0  # a seq
    newest_on: dict[str, int] = {}  # the same by host, for `each_host` if made at run time
    last_end: LastEnd | None = None
    last_success: float | None = None
    skipped: dict[str, int] = {}
    last_missed: float = 0  # when it was found to have lost a tick
    first_seen: float = 0
    expects_within: float | None = None  # if made at run time, its `expect_success_within`

    def success_expected_by(self, within: float) -> float:
        return (self.last_success or self.first_seen) + within


decode = msgspec.json.Decoder(ScheduleState).decode


def row_of(key: str, state: ScheduleState) -> tuple[str, str, float | None]:
    within = state.expects_within
    expected_by = state.success_expected_by(within) if within else None
    return key, msgspec.json.encode(state).decode(), expected_by


def upsert(db: Database, columns: tuple[str, ...], rows: list[Row]) -> None:
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns[1:])
    db.insert("schedules", columns, rows, on_conflict=f"ON CONFLICT (name) DO UPDATE SET {changes}")


def is_per_host(db: Database, catalog: Catalog, name: str) -> bool:
    schedule = catalog.schedules[name]
    return db.shared and (schedule.each_host or is_reboot(schedule.cron))


def key_of(db: Database, catalog: Catalog, name: str) -> str:
    return f"{name}@{catalog.host}" if is_per_host(db, catalog, name) else name


def load(db: Database, keys: Iterable[str] | None = None) -> dict[str, ScheduleState]:
    """With no `keys`, those of every catalog."""
    found = db.rows(_OF_CATALOGS) if keys is None else db.rows(_BY_KEY, list(keys))
    return {key: decode(text) for key, text in found}


def save(db: Database, states: dict[str, ScheduleState]) -> None:
    upsert(db, COLUMNS, [row_of(key, state) for key, state in states.items()])


def remove(db: Database, keys: list[str]) -> None:
    db.run("DELETE FROM schedules WHERE name IN ?", keys)


def unended(db: Database, states: Iterable[ScheduleState]) -> dict[int, Unended]:
    """Each schedule's newest job, by its seq, unless it has ended."""
    seqs = [seq for each in states for seq in (each.newest_job, *each.newest_on.values()) if seq]
    found = db.rows(_UNENDED, seqs)
    return {row[0]: Unended(*row[1:]) for row in found}


def record_ends(db: Database, ended: list[Job]) -> None:
    ticked = [(job.notes.schedule, job) for job in ended if job.notes and job.notes.schedule]
    if not ticked:
        return
    states = load(db, {key for key, _ in ticked})
    for key, job in ticked:
        if state := states.get(key):
            state.last_end = LastEnd(job.id, str(job.state), job.finished_at or 0)
            if job.state == State.SUCCEEDED:
                state.last_success = job.finished_at
    save(db, states)
