"""The part of the writer that knows when each schedule is due, and has the store tick it then."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError
from workerd.core.events import ERROR, WARNING, Event
from workerd.core.job import State
from workerd.core.ticks import Cursor, Skip
from workerd.linux import clocks
from workerd.master.monitoring.metrics import MetricDefinition
from workerd.master.writer.part import Part
from workerd.store import cursors, open_database
from workerd.store.cluster.shared_catalogs import hosts_for
from workerd.store.jobs.abandon import reason_for
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules import run_time
from workerd.store.schedules.advancing import Round
from workerd.store.schedules.run_time import Entry
from workerd.store.schedules.ticking import Schedules

_STEP = 1.0  # seconds by which a clock must jump to count as stepped
_MOST_TICKED = 250  # of the catalog's schedules, for one transaction
_LOOK_AFTER = 1.0  # seconds after a transaction, which another host's new schedule may have caused
_PUT_OFF = 60.0  # a run-time schedule that spoils a transaction
_FAILURES = (State.FAILED, State.EXPIRED)
_GAUGES = {
    "last_success_timestamp_seconds": "When a job of the schedule last succeeded; 0 if none has.",
    "next_due_timestamp_seconds": "When its next job is or was due to start; 0 if none will be.",
    "failing": "1 if the last of its jobs to end failed or expired.",
    "paused": "1 while the schedule is paused.",
    "last_missed_timestamp_seconds": "When it last lost a tick that no job made up; 0 if never.",
    "success_expected_by_timestamp_seconds": "When `expect_success_within` runs out; 0 without it.",
}


class Scheduler(Part):
    """Holds only hints: when each of the catalog's schedules is due, and the first of the others.

    The cursors in the store are the truth.
    """

    def __init__(self) -> None:
        self.open = True  # a daemon that drains makes no more jobs
        self._boot: str | None = clocks.boot_id()  # until the first commit
        self._watching_since = time.monotonic()
        self._schedules: Schedules | None = None
        self._adopted = False
        self._next: dict[str, float] = {}  # by the store's clock
        self._heap: list[tuple[float, str]] = []
        self._first_run_time = math.inf
        self._look_at = math.inf  # when to read that again, by the monotonic clock
        self._round = Round()
        self._skipped: Counter[tuple[str, Skip]] = Counter()
        self._wall_offset = clocks.wall_offset()
        self._last_now = 0.0
        self._store_offset = 0.0  # a shared store's clock less this host's

    @property
    def _has_schedules(self) -> bool:
        return bool(self._heap) or self._first_run_time < math.inf

    def wait(self) -> float:
        if not self.open:
            return math.inf
        look_in = self._look_at - time.monotonic()
        if not (self._heap or self._first_run_time < math.inf):
            return look_in
        if abs(clocks.wall_offset() - self._wall_offset) > _STEP:
            return 0
        first = min(self._heap[0][0] if self._heap else math.inf, self._first_run_time)
        wait = first - time.time() - self._store_offset
        # The kernel may lengthen a poll by a share of its timeout, so a long one ends early.
        return min(wait * 0.98 if wait > 0.1 else wait, look_in)

    def before_claim(self, tx: Transaction) -> None:
        if self._schedules is None or self._schedules.catalog is not tx.catalog:
            self._schedules = Schedules(tx.catalog, hosts_for=hosts_for)
            self._adopted = False
        if not self.open:
            return
        if self._adopted and not self._heap and self._first_run_time == math.inf:
            return
        step = self._clock_step(tx)
        if step is None:
            return
        if not self._adopted:
            self._next = self._schedules.adopt(tx, self._boot)
            self._heap = sorted((tick, name) for name, tick in self._next.items())
            self._first_run_time = run_time.next_due(tx.db)
            self._adopted = True
        if tx.now < self._last_now - _STEP:
            run_time.bring_forward(tx.db, tx.now)
            self._first_run_time = tx.now
        self._last_now = tx.now
        if step > 0 and not tx.db.shared:  # no tick that it has jumped is on time
            self._watching_since = time.monotonic() - _STEP
        names, refused = self._take_due(tx, stepped=bool(step))
        if names or refused or self._first_run_time <= tx.now:
            self._tick(tx, self._schedules, [*names, *refused], refused, step)

    def _tick(
        self,
        tx: Transaction,
        schedules: Schedules,
        names: list[str],
        refused: dict[str, str],
        step: float,
    ) -> None:
        since = tx.now - (time.monotonic() - self._watching_since)
        if tx.db.shared:
            # Other hosts were watching too; and each would apply a step again.
            since, step = since - _STEP, 0
        elif step:
            tx.events.append(Event(WARNING, "the clock was stepped", {"seconds": round(step, 3)}))
        entries = schedules.entries(tx, names)
        has_run_time = self._first_run_time <= tx.now
        if has_run_time:
            entries += self._due_at_run_time(tx)
        self._round = schedules.tick(tx, entries, since, step, refused)
        if has_run_time:
            self._first_run_time = run_time.next_due(tx.db)

    def _due_at_run_time(self, tx: Transaction) -> list[Entry]:
        rows = run_time.due(tx.db, tx.now)
        names, refused = self.isolation.choose("run-time tick", list(rows))
        for name, cause in refused.items():
            fields: dict[str, object] = {"schedule": name, "error": reason_for("its tick", cause)}
            tx.events.append(Event(ERROR, "tick put off", fields))
        run_time.put_off(tx.db, list(refused), tx.now + _PUT_OFF)
        return [run_time.entry_of(rows[name]) for name in names]

    def _take_due(self, tx: Transaction, stepped: bool) -> tuple[list[str], dict[str, str]]:
        """The schedules to tick now; and those whose ticks cannot be stored, with the cause."""
        due: dict[str, float] = {}
        while self._heap and (stepped or (self._heap[0][0] <= tx.now and len(due) < _MOST_TICKED)):
            tick, name = heapq.heappop(self._heap)
            due[name] = tick
        names, refused = self.isolation.choose("tick", list(due))
        for name in due.keys() - names - refused.keys():
            heapq.heappush(self._heap, (due[name], name))
        return names, refused

    def _clock_step(self, tx: Transaction) -> float | None:
        """How far the store's clock has jumped; None if `tx.now` is from before the jump."""
        wall_offset, store_offset = clocks.wall_offset(), tx.now - time.time()
        step = wall_offset - self._wall_offset
        if tx.db.shared:
            step += store_offset - self._store_offset
            self._store_offset = store_offset
        elif self._has_schedules and abs(step) > _STEP and abs(store_offset) > abs(step) / 2:
            return None
        self._wall_offset = wall_offset
        return step if abs(step) > _STEP and self._has_schedules else 0

    def after_claim(self, tx: Transaction) -> None:
        if tx.schedules_changed or time.monotonic() >= self._look_at:
            self._first_run_time = run_time.next_due(tx.db)
            self._look_at = math.inf
        elif tx.catalog.store and self._look_at == math.inf:
            self._look_at = time.monotonic() + _LOOK_AFTER

    def committed(self) -> None:
        done, self._round = self._round, Round()
        if self._adopted:
            self._boot = None
        for name, tick in done.next_ticks.items():
            self._next[name] = tick
            heapq.heappush(self._heap, (tick, name))
        for name, reason, count in done.skipped:
            self._skipped[name, reason] += count

    def failed(self) -> None:
        self._round = Round()
        self._adopted = False

    def metrics(self, catalog: Catalog) -> Iterator[MetricDefinition]:
        """Called at a scrape, off the writer's thread."""
        skipped: dict[tuple[str, ...], float] = {
            (name, str(why)): self._skipped[name, why] for name in catalog.schedules for why in Skip
        }
        text = "Ticks that became no job."
        yield MetricDefinition(
            "counter", "schedule_skipped_ticks", text, ("schedule", "reason"), skipped
        )
        try:
            with closing(open_database(catalog, write=False)) as db, db.reading():
                stored = cursors.load(db)
                unended = cursors.unended(db, stored.values())
        except StoreError:
            return
        gauges: dict[str, dict[tuple[str, ...], float]] = {gauge: {} for gauge in _GAUGES}
        for name in catalog.schedules:
            state = stored.get(cursors.key_of(db, catalog, name)) or cursors.ScheduleState(
                Cursor(0)
            )
            due, job = self._next.get(name, math.inf), unended.get(state.newest_job)
            if job and not job.attempts:
                due = job.due_at
            within = catalog.schedules[name].expect_success_within
            values = (
                state.last_success or 0,
                0 if state.paused or due == math.inf else due,
                state.last_end is not None and state.last_end.state in _FAILURES,
                state.paused,
                state.last_missed,
                state.success_expected_by(within) if within and state.timing else 0,
            )
            for series, value in zip(gauges.values(), values, strict=True):
                series[name,] = float(value)
        for gauge, series in gauges.items():
            yield MetricDefinition(
                "gauge", f"schedule_{gauge}", _GAUGES[gauge], ("schedule",), series
            )
