"""What an operator does to a schedule of either kind: run it now, pause it or resume it."""

from workerd.core.errors import UnknownSchedule, UsageError, printable, unknown
from workerd.core.events import INFO, Event
from workerd.core.ids import new_id
from workerd.core.ticks import timing_of
from workerd.store import cursors
from workerd.store.jobs.accept import accept
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules import run_time
from workerd.store.schedules.advancing import pass_over_ticks
from workerd.store.schedules.run_time import Entry
from workerd.store.schedules.ticking import Schedules


def _entry(tx: Transaction, name: str) -> Entry:
    if name in tx.catalog.schedules:
        return Schedules(tx.catalog, [name]).entries(tx, [name])[0]
    if entry := run_time.named(tx.db, [printable(name)]).get(name):
        return entry
    raise UnknownSchedule(unknown("schedule", name, tx.catalog.schedules))


def run_schedule(tx: Transaction, name: str) -> str:
    """Make a job now, beside the ticks. Returns its id."""
    entry = _entry(tx, name)
    state = entry.state
    last = cursors.unended(tx.db, [state]).get(state.newest_job)
    if last and entry.schedule.overlap == "skip":
        raise UsageError(f"{name} does not overlap, and {last.id} is still {last.state}")
    job = Schedules(tx.catalog, []).job(tx, entry, f"{name}@now.{new_id()}", tx.now)
    if refused := accept(tx, [job]):
        raise UsageError(refused[0])
    state.newest_job = job.seq
    cursors.save(tx.db, {entry.key: state})
    tx.note(INFO, "schedule run by hand", job)
    return job.id


def pause_schedule(tx: Transaction, name: str, paused: bool = True) -> None:
    entry = _entry(tx, name)
    if entry.state.paused and entry.state.timing == timing_of(entry.timetable):
        pass_over_ticks(tx, entry)  # those that passed with no daemon are not to be made up
    entry.state.paused = paused
    cursors.save(tx.db, {entry.key: entry.state})
    message = "schedule paused" if paused else "schedule resumed"
    tx.events.append(Event(INFO, message, {"schedule": name}))
