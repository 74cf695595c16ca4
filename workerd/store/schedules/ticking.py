"""Turn ticks into jobs. A cursor moves in the transaction that stores its jobs."""

import random
from collections.abc import Callable, Iterable, Mapping

import msgspec

from workerd.core import ticks
from workerd.core.catalog import Catalog
from workerd.core.errors import UsageError
from workerd.core.events import WARNING, Event
from workerd.core.job import Job, noted
from workerd.core.request import Rejection, decode
from workerd.core.ticks import AtBoot, Skip, Timetable, timing_of
from workerd.core.validate import Validator
from workerd.store import cursors
from workerd.store.cursors import ScheduleState, Unended
from workerd.store.db.database import Database
from workerd.store.jobs.abandon import reason_for
from workerd.store.jobs.accept import accept
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules import run_time
from workerd.store.schedules.advancing import (
    CLOCK_NOISE,
    Round,
    advance,
    count_skipped,
    follow_timing,
    reject,
)
from workerd.store.schedules.run_time import Entry

_MOST_JOBS = 10_000  # once a transaction has made these, run-time schedules wait for the next
_NEWEST_JOB = "SELECT created_at FROM jobs ORDER BY seq DESC LIMIT 1"

HostsFor = Callable[[Database, Job], list[str]]  # the running hosts that could take a job


class Schedules:
    """Ticks under one catalog. It holds nothing that a failed commit could make untrue."""

    def __init__(
        self,
        catalog: Catalog,
        names: Iterable[str] | None = None,
        hosts_for: HostsFor | None = None,
    ) -> None:
        self.catalog = catalog
        self._validator = Validator(catalog, trusted=True)
        self._run_time_validator = Validator(catalog)
        self._hosts_for = hosts_for
        names = catalog.schedules if names is None else names
        self.timetables = {name: timetable_of(catalog, name) for name in names}

    def adopt(self, tx: Transaction, boot: str | None) -> dict[str, float]:
        """Give each of the catalog's a cursor and forget removed ones. Returns when each is due.

        A daemon names its `boot` at its start, and not at a reload.
        """
        for name in run_time.remove_named(tx.db, list(self.timetables)):
            message = "the catalog has taken the name of a schedule that was made at run time"
            tx.events.append(Event(WARNING, message, {"schedule": name}))
        if boot and any(at > tx.now + CLOCK_NOISE for (at,) in tx.db.rows(_NEWEST_JOB)):
            run_time.bring_forward(tx.db, tx.now)
        stored = cursors.load(tx.db)
        changed = {}
        next_ticks = {}
        booted = []
        for name, timetable in self.timetables.items():
            key = cursors.key_of(tx.db, self.catalog, name)
            state = stored.get(key) or self._new(tx, timetable)
            entry = Entry(name, key, self.catalog.schedules[name], timetable, state)
            if not self._ticks_here(tx, entry):
                continue
            stored.pop(key, None)
            timing = timing_of(timetable)
            if isinstance(timetable, AtBoot):
                timing = f"{timing} {boot}" if boot else state.timing or timing
            if follow_timing(tx, entry, timing):
                changed[key] = state
                if boot and isinstance(timetable, AtBoot) and not state.paused:
                    jobs = self._jobs(tx, entry, [round(tx.now, 3)], {}, Round())
                    booted += [(entry, job) for job in jobs]
            ahead = state.cursor.at > tx.now + CLOCK_NOISE
            next_ticks[name] = tx.now if ahead else entry.next_tick
        _store_jobs(tx, booted, Round())
        cursors.save(tx.db, changed)
        # Another host's catalog may have schedules that this one never had.
        gone = [k for k, state in stored.items() if not tx.db.shared or state.host_id == tx.host_id]
        if gone:
            cursors.remove(tx.db, gone)
        return next_ticks

    def entries(self, tx: Transaction, names: list[str]) -> list[Entry]:
        """Of the catalog's schedules."""
        keys = {name: cursors.key_of(tx.db, self.catalog, name) for name in names}
        states = cursors.load(tx.db, keys.values()) if keys else {}
        found = []
        for name, key in keys.items():
            timetable = self.timetables[name]
            state = states.get(key)
            if state is None:  # no daemon has run yet, or a host that lacks this schedule has
                state = self._new(tx, timetable)
                state.timing = timing_of(timetable)
                state.first_seen = tx.now
            found.append(Entry(name, key, self.catalog.schedules[name], timetable, state))
        return found

    def tick(
        self,
        tx: Transaction,
        entries: list[Entry],
        watching_since: float,
        clock_step: float = 0,
        refused: Mapping[str, str] = {},
    ) -> Round:
        """Deal with every tick up to now. Those of the schedules in `refused` become no job."""
        unended = cursors.unended(tx.db, (entry.state for entry in entries))
        round_ = Round()
        ticked = []
        made: list[tuple[Entry, Job]] = []
        for entry in entries:
            if entry.definition and len(made) >= _MOST_JOBS:
                continue
            ticked.append(entry)
            step = 0 if entry.definition else clock_step  # they may be read long after the step
            due = advance(tx, entry, watching_since, step, unended, round_)
            if entry.name in refused:
                reject(tx, entry, len(due), reason_for("its job", refused[entry.name]), round_)
            else:
                made += [(entry, job) for job in self._jobs(tx, entry, due, unended, round_)]
        _store_jobs(tx, made, round_)
        of_catalog = [entry for entry in ticked if not entry.definition]
        cursors.save(tx.db, {entry.key: entry.state for entry in of_catalog})
        round_.next_ticks = {entry.name: entry.next_tick for entry in of_catalog}
        run_time.save_progress(tx.db, (entry for entry in ticked if entry.definition))
        return round_

    def job(self, tx: Transaction, entry: Entry, id: str, tick: float, jitter: float = 0) -> Job:
        """Raises UsageError if the catalog does not allow it, which may have changed since."""
        request = decode(msgspec.json.encode(entry.schedule.job))
        if isinstance(request, Rejection):
            raise UsageError(request.reason)
        # A tick that is made up counts its delays from now, or it would be born expired.
        start = tick if tx.now - tick < ticks.GRACE else tx.now
        if jitter:
            start += random.uniform(0, jitter)
        validator = self._run_time_validator if entry.definition else self._validator
        job = validator.job(request, id, entry.name, start)
        if isinstance(job, Rejection):
            raise UsageError(job.reason)
        job.due_at = job.due_at or start
        notes = noted(job)
        notes.schedule = entry.key
        notes.scheduled_for = tick
        if entry.definition:
            job.dropped_by = entry.definition.dropped_by
            job.sender = entry.definition.sender
        elif entry.key != entry.name:
            _pin(job, self.catalog.host)
        if ticks.runs_in_line(entry.schedule):
            job.lock_key = job.lock_key or f"schedule {entry.key}"
        return job

    def _jobs(
        self,
        tx: Transaction,
        entry: Entry,
        due: list[float],
        unended: dict[int, Unended],
        round_: Round,
    ) -> list[Job]:
        jobs = []
        try:
            for tick in due:
                id = ticks.job_id(entry.name, tick, entry.state.cursor)
                jobs.append(self.job(tx, entry, id, tick, entry.schedule.jitter))
        except UsageError as error:
            reject(tx, entry, len(due), str(error), round_)
            return []
        if jobs and entry.definition and entry.schedule.each_host and tx.db.shared:
            return self._for_each_host(tx, entry, jobs, unended, round_)
        return jobs

    def _for_each_host(
        self,
        tx: Transaction,
        entry: Entry,
        jobs: list[Job],
        unended: dict[int, Unended],
        round_: Round,
    ) -> list[Job]:
        """A run-time schedule has one cursor, so the host that moves it makes everybody's jobs."""
        assert self._hosts_for
        state = entry.state
        state.newest_on = {host: seq for host, seq in state.newest_on.items() if seq in unended}
        copies = []
        for host in set(self._hosts_for(tx.db, jobs[0])):
            if host in state.newest_on and entry.schedule.overlap == "skip":
                count_skipped(tx, entry, Skip.OVERLAP, len(jobs), round_)
                continue
            for job in jobs:
                copy = msgspec.structs.replace(job, notes=msgspec.structs.replace(noted(job)))
                _pin(copy, host)
                if copy.lock_key == f"schedule {entry.key}":
                    copy.lock_key += f"@{host}"
                copies.append(copy)
        return copies

    def _new(self, tx: Transaction, timetable: Timetable) -> ScheduleState:
        return ScheduleState(ticks.start_at(timetable, tx.now), host_id=tx.host_id)

    def _ticks_here(self, tx: Transaction, entry: Entry) -> bool:
        if entry.key == entry.name:
            return True
        hosts = self.catalog.tasks[self.job(tx, entry, entry.name, tx.now).task].hosts
        return not hosts or self.catalog.host in hosts


def timetable_of(catalog: Catalog, name: str) -> Timetable:
    schedule = catalog.schedules[name]
    return ticks.timetable_of(schedule, ticks.zone_of(schedule, catalog))


def _pin(job: Job, host: str) -> None:
    job.id = f"{job.id}@{host}"
    noted(job).only_on = host


def _store_jobs(tx: Transaction, made: list[tuple[Entry, Job]], round_: Round) -> None:
    refused = accept(tx, [job for _, job in made])
    for index, (entry, job) in enumerate(made):
        if index in refused:
            reject(tx, entry, 1, refused[index], round_)
        elif job.seq and entry.definition and noted(job).only_on:
            entry.state.newest_on[noted(job).only_on] = job.seq
        elif job.seq:
            entry.state.newest_job = job.seq
