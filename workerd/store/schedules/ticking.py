"""Turn ticks into jobs. A cursor moves in the transaction that stores its jobs."""

import random
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from workerd.core import ticks
from workerd.core.catalog import Catalog
from workerd.core.errors import UsageError, unknown
from workerd.core.events import INFO, WARNING, Event
from workerd.core.ids import new_id
from workerd.core.job import Job, noted
from workerd.core.request import Rejection, decode
from workerd.core.ticks import AtBoot, Skip, Timetable, timing_of
from workerd.core.validate import Validator
from workerd.store.jobs.accept import accept
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules import cursors
from workerd.store.schedules.cursors import ScheduleState

_CLOCK_NOISE = 1  # a cursor further ahead of the store's time shows that its clock was set back


class Round(Struct):
    """What a transaction did, to be believed once it has committed."""

    next_ticks: dict[str, float] = {}
    skipped: list[tuple[str, Skip, int]] = []


class Schedules:
    """The schedules of one catalog. It holds nothing that a failed commit could make untrue."""

    def __init__(self, catalog: Catalog, names: Iterable[str] | None = None) -> None:
        self.catalog = catalog
        self._validator = Validator(catalog)
        self.timetables = {name: timetable_of(catalog, name) for name in names or catalog.schedules}

    def adopt(self, tx: Transaction, boot: str | None) -> dict[str, float]:
        """Give each schedule a cursor and forget removed ones. Returns when each is next due.

        A daemon names its `boot` at its start, and not at a reload.
        """
        stored, changed, next_ticks, booted = cursors.load(tx.db), {}, {}, []
        for name, timetable in self.timetables.items():
            if not self._ticks_here(tx, name):
                continue
            key = cursors.key_of(tx.db, self.catalog, name)
            standing = stored.pop(key, None) or self._new(tx, timetable)
            timing = timing_of(timetable)
            if isinstance(timetable, AtBoot):
                timing = f"{timing} {boot}" if boot else standing.timing or timing
            if standing.timing != timing:  # a changed schedule, like a new one, has missed nothing
                standing.cursor = ticks.start_at(timetable, tx.now, standing.cursor)
                standing.timing, standing.host_id, changed[key] = timing, tx.host_id, standing
                if boot and isinstance(timetable, AtBoot) and not standing.paused:
                    booted.append((name, round(tx.now, 3), standing))
            ahead = standing.cursor.at > tx.now + _CLOCK_NOISE
            next_ticks[name] = tx.now if ahead else ticks.next_tick(timetable, standing.cursor)
        self._store_jobs(tx, booted)
        cursors.save(tx.db, changed)
        # Another host's catalog may have schedules that this one never had.
        if gone := [
            key for key, each in stored.items() if not tx.db.shared or each.host_id == tx.host_id
        ]:
            tx.db.run("DELETE FROM schedules WHERE name IN ?", gone)
        return next_ticks

    def tick(
        self, tx: Transaction, names: list[str], watching_since: float, clock_step: float = 0
    ) -> Round:
        """Deal with every tick of these schedules up to now."""
        keys = {name: cursors.key_of(tx.db, self.catalog, name) for name in names}
        standings = cursors.load(tx.db, keys.values())
        tx.flush()
        unended = cursors.unended(tx.db, standings.values())
        round_, changed, due = Round(), {}, []
        for name, key in keys.items():
            timetable, standing = self.timetables[name], standings.get(key)
            if standing is None:  # a host that no longer has this schedule removed it
                standing = changed[key] = self._new(tx, timetable)
                standing.timing = timing_of(timetable)
            cursor, jumped = standing.cursor, 0
            if step := clock_step or (tx.now - cursor.at) * (cursor.at > tx.now + _CLOCK_NOISE):
                cursor, jumped = ticks.after_clock_step(timetable, cursor, tx.now, step)
            decision = ticks.decide(
                self.catalog.schedules[name],
                timetable,
                cursor,
                tx.now,
                watching_since=watching_since,
                paused=standing.paused,
                busy=standing.newest_job in unended,
            )
            if decision.cursor != standing.cursor:
                standing.cursor, standing.host_id, changed[key] = (
                    decision.cursor,
                    tx.host_id,
                    standing,
                )
            due += [(name, tick, standing) for tick in decision.run]
            for reason, count in [(Skip.MISSED, jumped), *decision.skipped.items()]:
                if count:
                    _count_skipped(tx, name, standing, reason, count)
                    round_.skipped.append((name, reason, count))
            round_.next_ticks[name] = ticks.next_tick(timetable, decision.cursor)
        for name, standing in self._store_jobs(tx, due):
            _count_skipped(tx, name, standing, Skip.REJECTED, 1)
            round_.skipped.append((name, Skip.REJECTED, 1))
        cursors.save(tx.db, changed)
        return round_

    def job(self, tx: Transaction, name: str, id: str, tick: float, jitter: float) -> Job:
        schedule = self.catalog.schedules[name]
        request = decode(msgspec.json.encode(schedule.job))
        assert not isinstance(request, Rejection), "the loader has checked it"
        # A tick that is made up counts its delays from now, or it would be born expired.
        start = (tick if tx.now - tick < ticks.GRACE else tx.now) + random.uniform(0, jitter)
        job = self._validator.job(request, id, name, start)
        if isinstance(job, Rejection):  # with no daemon, nothing has found the tasks of `discover`
            raise UsageError(job.reason)
        job.due_at, notes = job.due_at or start, noted(job)
        notes.schedule, notes.scheduled_for = cursors.key_of(tx.db, self.catalog, name), tick
        if cursors.is_per_host(tx.db, self.catalog, name):
            job.id, notes.only_on = f"{id}@{self.catalog.host}", self.catalog.host
        if ticks.runs_in_line(schedule):
            job.lock_key = job.lock_key or f"schedule {notes.schedule}"
        return job

    def _store_jobs(
        self, tx: Transaction, due: list[tuple[str, float, ScheduleState]]
    ) -> list[tuple[str, ScheduleState]]:
        """Returns the schedule of each job that the store refused."""
        jobs = [
            self.job(
                tx,
                name,
                ticks.job_id(name, tick, standing.cursor),
                tick,
                self.catalog.schedules[name].jitter,
            )
            for name, tick, standing in due
        ]
        refused = accept(tx, jobs)
        for index, reason in refused.items():
            tx.note(WARNING, "tick rejected", jobs[index], error=reason)
        for job, (_, _, standing) in zip(jobs, due, strict=True):
            standing.newest_job = job.seq or standing.newest_job
        return [(due[index][0], due[index][2]) for index in refused]

    def _new(self, tx: Transaction, timetable: Timetable) -> ScheduleState:
        return ScheduleState(ticks.start_at(timetable, tx.now), host_id=tx.host_id)

    def _ticks_here(self, tx: Transaction, name: str) -> bool:
        if not cursors.is_per_host(tx.db, self.catalog, name):
            return True
        hosts = self.catalog.tasks[self.job(tx, name, name, tx.now, 0).task].hosts
        return not hosts or self.catalog.host in hosts


def timetable_of(catalog: Catalog, name: str) -> Timetable:
    schedule = catalog.schedules[name]
    return ticks.timetable_of(schedule, ticks.zone_of(schedule, catalog))


def _count_skipped(
    tx: Transaction, name: str, standing: ScheduleState, reason: Skip, count: int
) -> None:
    standing.skipped[reason.value] = standing.skipped.get(reason.value, 0) + count
    if reason is Skip.MISSED:  # the others can come every second for days
        tx.events.append(Event(WARNING, "ticks missed", {"schedule": name, "ticks": count}))


def _standing_of(tx: Transaction, name: str) -> tuple[str, ScheduleState]:
    if name not in tx.catalog.schedules:
        raise UsageError(unknown("schedule", name, tx.catalog.schedules))
    key = cursors.key_of(tx.db, tx.catalog, name)
    new = ScheduleState(ticks.start_at(timetable_of(tx.catalog, name), tx.now))
    return key, cursors.load(tx.db, [key]).get(key, new)


def run_schedule(tx: Transaction, name: str) -> str:
    """Make a job now, beside the ticks. Returns its id."""
    key, standing = _standing_of(tx, name)
    tx.flush()
    if tx.catalog.schedules[name].overlap == "skip":
        for last in cursors.unended(tx.db, [standing]).values():
            raise UsageError(f"{name} does not overlap, and {last.id} is still {last.state}")
    job = Schedules(tx.catalog, [name]).job(tx, name, f"{name}@now.{new_id()}", tx.now, 0)
    for reason in accept(tx, [job]).values():
        raise UsageError(reason)
    standing.newest_job = job.seq
    cursors.save(tx.db, {key: standing})
    tx.note(INFO, "schedule run by hand", job)
    return job.id


def pause_schedule(tx: Transaction, name: str, paused: bool = True) -> None:
    key, standing = _standing_of(tx, name)
    timetable = timetable_of(tx.catalog, name)
    if standing.paused and standing.timing == timing_of(timetable):
        # Ticks that passed with no daemon are not to be made up after the pause.
        schedule = tx.catalog.schedules[name]
        decision = ticks.decide(schedule, timetable, standing.cursor, tx.now, paused=True)
        standing.cursor = decision.cursor
        for reason, count in decision.skipped.items():
            _count_skipped(tx, name, standing, reason, count)
    standing.paused = paused
    cursors.save(tx.db, {key: standing})
    tx.events.append(
        Event(INFO, f"schedule {'paused' if paused else 'resumed'}", {"schedule": name})
    )
