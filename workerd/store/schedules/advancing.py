"""Move a schedule's cursor, and count the ticks that become no job."""

from msgspec import Struct

from workerd.core import ticks
from workerd.core.events import WARNING, Event
from workerd.core.ticks import Skip
from workerd.store.cursors import Unended
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules.run_time import Entry

CLOCK_NOISE = 1  # a cursor further ahead of the store's time shows that its clock was set back


class Round(Struct):
    """What a transaction did to the catalog's schedules, to be believed once it has committed."""

    next_ticks: dict[str, float] = {}
    skipped: list[tuple[str, Skip, int]] = []


def follow_timing(tx: Transaction, entry: Entry, timing: str) -> bool:
    """A changed schedule, like a new one, has missed nothing. Returns whether it has changed."""
    state = entry.state
    if state.timing == timing:
        return False
    state.cursor = ticks.start_at(entry.timetable, tx.now, state.cursor)
    state.timing = timing
    state.first_seen = state.first_seen or tx.now
    state.host_id = tx.host_id
    return True


def pass_over_ticks(tx: Transaction, entry: Entry) -> None:
    """Move a paused schedule's cursor up to now."""
    advance(tx, entry, watching_since=0, clock_step=0, unended={}, round_=Round())


def advance(
    tx: Transaction,
    entry: Entry,
    watching_since: float,
    clock_step: float,
    unended: dict[int, Unended],
    round_: Round,
) -> list[float]:
    """Move the cursor up to now. Returns the ticks that are to become jobs."""
    state = entry.state
    cursor = state.cursor
    if not clock_step and cursor.at > tx.now + CLOCK_NOISE:
        clock_step = tx.now - cursor.at
    if clock_step:
        cursor, jumped = ticks.after_clock_step(entry.timetable, cursor, tx.now, clock_step)
        count_skipped(tx, entry, Skip.MISSED, jumped, round_)
    decision = ticks.decide(
        entry.schedule,
        entry.timetable,
        cursor,
        tx.now,
        watching_since=watching_since,
        paused=state.paused,
        busy=state.newest_job in unended,
    )
    if decision.cursor != state.cursor:
        state.cursor = decision.cursor
        state.host_id = tx.host_id or state.host_id
    for reason, count in decision.skipped.items():
        count_skipped(tx, entry, reason, count, round_)
    return decision.run


def reject(tx: Transaction, entry: Entry, count: int, reason: str, round_: Round) -> None:
    count_skipped(tx, entry, Skip.REJECTED, count, round_)
    tx.events.append(Event(WARNING, "tick rejected", {"schedule": entry.name, "error": reason}))
    tx.rejections.append((f"the schedule {entry.name}", reason))


def count_skipped(tx: Transaction, entry: Entry, reason: Skip, count: int, round_: Round) -> None:
    if not count:
        return
    skipped = entry.state.skipped
    skipped[reason.value] = skipped.get(reason.value, 0) + count
    if not entry.definition:
        round_.skipped.append((entry.name, reason, count))
    if reason is Skip.MISSED:  # the others can come every second for days
        tx.events.append(Event(WARNING, "ticks missed", {"schedule": entry.name, "ticks": count}))
        tx.missed_ticks.append((entry.name, count))
        entry.state.last_missed = tx.now
