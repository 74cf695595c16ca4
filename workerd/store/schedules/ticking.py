"""Turn ticks into jobs. A cursor moves in the transaction that stores its jobs."""

import random
from collections.abc import Iterable, Mapping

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
from workerd.store import cursors
from workerd.store.cursors import ScheduleState
from workerd.store.jobs.abandon import reason_for
from workerd.store.jobs.accept import accept
from workerd.store.jobs.transaction import Transaction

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
        stored = cursors.load(tx.db)
        changed = {}
        next_ticks = {}
        booted = []
        for name, timetable in self.timetables.items():
            if not self._ticks_here(tx, name):
                continue
            key = cursors.key_of(tx.db, self.catalog, name)
            state = stored.pop(key, None) or self._new(tx, timetable)
            timing = timing_of(timetable)
            if isinstance(timetable, AtBoot):
                timing = f"{timing} {boot}" if boot else state.timing or timing
            if state.timing != timing:  # a changed schedule, like a new one, has missed nothing
                state.cursor = ticks.start_at(timetable, tx.now, state.cursor)
                state.timing = timing
                state.host_id = tx.host_id
                changed[key] = state
                if boot and isinstance(timetable, AtBoot) and not state.paused:
                    booted.append((name, round(tx.now, 3), state))
            ahead = state.cursor.at > tx.now + _CLOCK_NOISE
            next_ticks[name] = tx.now if ahead else ticks.next_tick(timetable, state.cursor)
        self._store_jobs(tx, booted)
        cursors.save(tx.db, changed)
        # Another host's catalog may have schedules that this one never had.
        if gone := [
            key for key, each in stored.items() if not tx.db.shared or each.host_id == tx.host_id
        ]:
            cursors.remove(tx.db, gone)
        return next_ticks

    def tick(
        self,
        tx: Transaction,
        names: list[str],
        watching_since: float,
        clock_step: float = 0,
        refused: Mapping[str, str] = {},
    ) -> Round:
        """Deal with every tick up to now. Those of the schedules in `refused` become no job."""
        keys = {name: cursors.key_of(tx.db, self.catalog, name) for name in names}
        states = cursors.load(tx.db, keys.values())
        unended = cursors.unended(tx.db, states.values())
        round_ = Round()
        changed = {}
        due = []
        for name, key in keys.items():
            timetable, state = self.timetables[name], states.get(key)
            if state is None:  # a host that no longer has this schedule removed it
                state = changed[key] = self._new(tx, timetable)
                state.timing = timing_of(timetable)
            cursor, jumped = state.cursor, 0
            step = clock_step
            if not step and cursor.at > tx.now + _CLOCK_NOISE:
                step = tx.now - cursor.at
            if step:
                cursor, jumped = ticks.after_clock_step(timetable, cursor, tx.now, step)
            decision = ticks.decide(
                self.catalog.schedules[name],
                timetable,
                cursor,
                tx.now,
                watching_since=watching_since,
                paused=state.paused,
                busy=state.newest_job in unended,
            )
            if decision.cursor != state.cursor:
                state.cursor = decision.cursor
                state.host_id = tx.host_id
                changed[key] = state
            skipped = [(Skip.MISSED, jumped), *decision.skipped.items()]
            if name in refused:
                skipped.append((Skip.REJECTED, len(decision.run)))
                fields = {"schedule": name, "error": reason_for("its job", refused[name])}
                tx.events.append(Event(WARNING, "tick rejected", dict(fields)))
            else:
                due += [(name, tick, state) for tick in decision.run]
            for reason, count in skipped:
                if count:
                    _count_skipped(tx, name, state, reason, count)
                    round_.skipped.append((name, reason, count))
            round_.next_ticks[name] = ticks.next_tick(timetable, decision.cursor)
        for name, state in self._store_jobs(tx, due):
            _count_skipped(tx, name, state, Skip.REJECTED, 1)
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
                ticks.job_id(name, tick, state.cursor),
                tick,
                self.catalog.schedules[name].jitter,
            )
            for name, tick, state in due
        ]
        refused = accept(tx, jobs)
        for index, reason in refused.items():
            tx.note(WARNING, "tick rejected", jobs[index], error=reason)
        for job, (_, _, state) in zip(jobs, due, strict=True):
            state.newest_job = job.seq or state.newest_job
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
    tx: Transaction, name: str, state: ScheduleState, reason: Skip, count: int
) -> None:
    state.skipped[reason.value] = state.skipped.get(reason.value, 0) + count
    if reason is Skip.MISSED:  # the others can come every second for days
        tx.events.append(Event(WARNING, "ticks missed", {"schedule": name, "ticks": count}))


def _state_of(tx: Transaction, name: str) -> tuple[str, ScheduleState]:
    if name not in tx.catalog.schedules:
        raise UsageError(unknown("schedule", name, tx.catalog.schedules))
    key = cursors.key_of(tx.db, tx.catalog, name)
    new = ScheduleState(ticks.start_at(timetable_of(tx.catalog, name), tx.now))
    return key, cursors.load(tx.db, [key]).get(key, new)


def run_schedule(tx: Transaction, name: str) -> str:
    """Make a job now, beside the ticks. Returns its id."""
    key, state = _state_of(tx, name)
    last = cursors.unended(tx.db, [state]).get(state.newest_job)
    if last and tx.catalog.schedules[name].overlap == "skip":
        raise UsageError(f"{name} does not overlap, and {last.id} is still {last.state}")
    job = Schedules(tx.catalog, [name]).job(tx, name, f"{name}@now.{new_id()}", tx.now, 0)
    if refused := accept(tx, [job]):
        raise UsageError(refused[0])
    state.newest_job = job.seq
    cursors.save(tx.db, {key: state})
    tx.note(INFO, "schedule run by hand", job)
    return job.id


def pause_schedule(tx: Transaction, name: str, paused: bool = True) -> None:
    key, state = _state_of(tx, name)
    timetable = timetable_of(tx.catalog, name)
    if state.paused and state.timing == timing_of(timetable):
        # Ticks that passed with no daemon are not to be made up after the pause.
        schedule = tx.catalog.schedules[name]
        decision = ticks.decide(schedule, timetable, state.cursor, tx.now, paused=True)
        state.cursor = decision.cursor
        for reason, count in decision.skipped.items():
            _count_skipped(tx, name, state, reason, count)
    state.paused = paused
    cursors.save(tx.db, {key: state})
    tx.events.append(
        Event(INFO, f"schedule {'paused' if paused else 'resumed'}", {"schedule": name})
    )
