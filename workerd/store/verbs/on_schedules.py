"""The verbs that make, change and remove a schedule at run time."""

from typing import Any

import msgspec
from msgspec import Struct

from workerd.core import cron, ticks
from workerd.core.errors import InvalidVerb, NotOwned, UnknownSchedule, UsageError, quoted
from workerd.core.events import INFO, Event
from workerd.core.ids import NAME
from workerd.core.long_numbers import parse_float
from workerd.core.parsing.values import show_size
from workerd.core.parsing.zones import find_zone
from workerd.core.schedules import schedule_from
from workerd.core.verbs import Verb
from workerd.store import cursors
from workerd.store.cursors import ScheduleState
from workerd.store.jobs.privacy import is_an_operators, may_change
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules import run_time
from workerd.store.schedules.advancing import follow_timing
from workerd.store.schedules.run_time import Definition, Entry
from workerd.store.schedules.ticking import Schedules
from workerd.store.verbs.arguments import read

# Both bound the work of a transaction that ticks many.
_LARGEST = 16 << 10
_MOST_MISSED = 10_000

_decode_keys = msgspec.json.Decoder(dict[str, Any], float_hook=parse_float).decode

_Stored = dict[str, Entry | None]  # as `run_time.named` gives it


class _Named(Struct):
    name: str


class _OnlyNamed(_Named, forbid_unknown_fields=True):
    pass


def put(tx: Transaction, verbs: list[Verb]) -> None:
    given = list(read(verbs, _Named))
    stored = _load(tx, [args.name for _, args in given])
    schedules = Schedules(tx.catalog, [])
    changed = {}
    for verb, args in given:
        try:
            entry = _entry_from(tx, verb, args.name, _own(tx, verb, args.name, stored))
            _check_job(tx, schedules, entry)
        except UsageError as error:
            verb.refusal = error
            continue
        follow_timing(tx, entry, ticks.timing_of(entry.timetable))
        entry.state.expects_within = entry.schedule.expect_success_within
        stored[entry.name] = changed[entry.name] = entry
        tx.events.append(Event(INFO, "schedule stored", {"schedule": entry.name}))
    run_time.save(tx.db, changed.values())
    tx.schedules_changed |= bool(changed)


def delete(tx: Transaction, verbs: list[Verb]) -> None:
    given = list(read(verbs, _OnlyNamed))
    stored = _load(tx, [args.name for _, args in given])
    removed = []
    for verb, args in given:
        try:
            if not _own(tx, verb, args.name, stored):
                raise UnknownSchedule(f"there is no schedule {quoted(args.name, 220)}")
        except UsageError as error:
            verb.refusal = error
            continue
        del stored[args.name]
        removed.append(args.name)
        tx.events.append(Event(INFO, "schedule deleted", {"schedule": args.name}))
    cursors.remove(tx.db, removed)
    tx.schedules_changed |= bool(removed)


def _load(tx: Transaction, names: list[str]) -> _Stored:
    return run_time.named(tx.db, filter(NAME.fullmatch, names))


def _own(tx: Transaction, verb: Verb, name: str, stored: _Stored) -> Entry | None:
    """The schedule of this name, if there is one. Raises unless the submitter may use the name."""
    if not NAME.fullmatch(name):
        raise InvalidVerb(f"{quoted(name)} is not a name; use up to 200 letters, digits and ._:-")
    entry = stored.get(name)
    if name in tx.catalog.schedules or (name in stored and entry is None):
        raise NotOwned(f"the schedule {name} is the catalog's, and can be changed only there")
    if entry and entry.definition and not may_change(verb, entry.definition):
        raise NotOwned(f"the schedule {name} belongs to another submitter")
    return entry


def _entry_from(tx: Transaction, verb: Verb, name: str, former: Entry | None) -> Entry:
    """A schedule that is put again keeps its owner, its pause and its history."""
    text = verb.args or ""
    if len(text) > _LARGEST:
        raise InvalidVerb(f"the schedule is over {show_size(_LARGEST)}; let its task look data up")
    try:
        keys = _decode_keys(text)
        del keys["name"]
        schedule = schedule_from(keys)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InvalidVerb(str(error)) from None
    if cron.is_reboot(schedule.cron):
        raise InvalidVerb("cron: @reboot is about one host, so it belongs in that host's catalog")
    if schedule.max_missed > _MOST_MISSED:
        raise InvalidVerb(f"max_missed: it can be {_MOST_MISSED:,} at most")
    schedule.timezone = schedule.timezone or tx.catalog.timezone  # so that all hosts agree
    timetable = ticks.timetable_of(schedule, find_zone(schedule.timezone))
    owner = former.definition if former and former.definition and is_an_operators(verb) else verb
    state = former.state if former else ScheduleState(ticks.start_at(timetable, tx.now))
    definition = Definition(schedule, owner.dropped_by, owner.sender)
    return Entry(name, name, schedule, timetable, state, definition)


def _check_job(tx: Transaction, schedules: Schedules, entry: Entry) -> None:
    try:
        schedules.job(tx, entry, entry.name, tx.now)
    except UsageError as error:
        raise InvalidVerb(str(error)) from None
