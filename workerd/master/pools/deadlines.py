"""Watch busy workers: report on long jobs, time them out, cancel them, and explain a death."""

import math
import time
from collections.abc import Collection
from functools import partial
from typing import Protocol

from workerd.core.attempt import Ending, Outcome, ProgressReport, Ticket
from workerd.core.job import Error
from workerd.core.pools import Runner
from workerd.linux.processes import describe_exit, signal_name
from workerd.master.loop import Loop, Timer
from workerd.master.pools.deaths import over_limit
from workerd.master.pools.worker import Worker
from workerd.master.pools.worker_state import Reason, WorkerEvent, WorkerState
from workerd.protocol import wire
from workerd.protocol.wire import GRACE
from workerd.scheduling.demand import HORIZON, LINE

SHORTEST_RUN = 0.01  # a job that ends sooner is never stored as running
_TIME_FOR_A_LINE = 4 * LINE  # after which what is left of it is taken back
_TIME_FOR_A_LOOP = 0.5  # the same for an event loop, to start its jobs
_SHARED_LOOK_PERIOD = 0.02  # each look at an event loop goes through all of its jobs
_MOST_MISSES = 11  # then it is killed; its rests come to about 20 s by then
_REASONS = {
    Ending.TIMEOUT: Reason.TIMEOUT,
    Ending.CANCELLED: Reason.CANCEL,
    Ending.INTERRUPTED: Reason.STOP,
}


class Listener(Protocol):
    def on_reports(self, worker: Worker, reports: list[ProgressReport]) -> None: ...
    def take_back(self, worker: Worker) -> None: ...


class _Watch:
    """What is known of one worker."""

    def __init__(self) -> None:
        self.timer: Timer | None = None
        self.look_at = math.inf
        self.start_by = math.inf  # for all the jobs that it was sent
        self.done_when_sent = 0


class Deadlines:
    def __init__(self, loop: Loop, listener: Listener) -> None:
        self._loop = loop
        self._listener = listener
        self._watches: dict[Worker, _Watch] = {}

    def on_sent(self, worker: Worker) -> None:
        watch = self._watches.get(worker) or self._watches.setdefault(worker, _Watch())
        now = time.monotonic()
        if worker.done > watch.done_when_sent:
            watch.start_by = math.inf
        watch.done_when_sent = worker.done
        if worker.role.runner is Runner.ASYNC:
            watch.start_by = min(watch.start_by, now + _TIME_FOR_A_LOOP)
            self.look_soon(worker)
        else:
            watch.start_by = now + _TIME_FOR_A_LINE + _rest_after(worker.misses)
            self._look_by(worker, min(watch.start_by, _first_report_at(worker, worker.head)))

    def look_soon(self, worker: Worker) -> None:
        self._look_by(worker, time.monotonic() + SHORTEST_RUN)

    def forget(self, worker: Worker) -> None:
        watch = self._watches.pop(worker, None)
        if watch and watch.timer:
            watch.timer.cancel()

    def _look_by(self, worker: Worker, moment: float) -> None:
        watch = self._watches.get(worker)
        if watch and moment < watch.look_at:
            if watch.timer:
                watch.timer.cancel()
            watch.look_at = moment
            watch.timer = self._loop.later(moment - time.monotonic(), partial(self._look, worker))

    def _look(self, worker: Worker) -> None:
        watch = self._watches[worker]
        watch.look_at = math.inf
        started = self._take_back_if_late(worker, watch) if worker.jobs else 0
        if not worker.jobs:
            watch.start_by = math.inf
            return
        now = time.monotonic()
        tickets = list(worker.jobs.values())[:started]
        if worker.role.runner is Runner.ASYNC:
            again = min(self._report(worker, tickets, now), self._end_overdue(worker, tickets, now))
            if started < len(worker.jobs):  # the others may start at any moment
                again = now
            again = max(again, now + _SHARED_LOOK_PERIOD)
        elif started:
            again = min(self._report(worker, tickets[:1], now), self._time_out(worker, now))
        else:
            again = now + SHORTEST_RUN
        self._look_by(worker, min(again, watch.start_by))

    def _take_back_if_late(self, worker: Worker, watch: _Watch) -> int:
        """No job waits behind a long one, or for a worker that is stuck. Returns how many run."""
        started = worker.count_started()
        now = time.monotonic()
        if started == len(worker.jobs):
            watch.start_by = math.inf
            return started
        shares = worker.role.runner is Runner.ASYNC
        is_long = started and not shares and now >= _first_report_at(worker, worker.head)
        if not is_long and now < watch.start_by:
            return started
        watch.start_by = math.inf
        self._listener.take_back(worker)
        if worker.done == watch.done_when_sent and (shares or not worker.jobs):
            self._rest(worker)
        return len(worker.jobs)

    def _rest(self, worker: Worker) -> None:
        """It may be starved of CPU, blocked, or stopped."""
        worker.note_miss()
        if worker.misses >= _MOST_MISSES and not worker.jobs:
            worker.kill()
        if worker.move(WorkerEvent.IGNORED_JOBS):
            self._loop.later(_rest_after(worker.misses), partial(worker.move, WorkerEvent.RESTED))

    def _report(self, worker: Worker, started: list[Ticket], now: float) -> float:
        """Returns when the next report is due."""
        reports, again = [], math.inf
        for ticket in started:
            run = worker.runs.get(ticket.seq)
            if run and run.is_reported:
                due = run.next_report_at()
            else:
                due = _first_report_at(worker, ticket)
            if now >= due:
                reports.append(worker.run_of(ticket).report(now))
            else:
                again = min(again, due)
        if reports:
            self._listener.on_reports(worker, reports)
        return again

    def _time_out(self, worker: Worker, now: float) -> float:
        deadline = worker.since + worker.timeout_of(worker.head)
        if now < deadline:
            return deadline
        end(worker, [worker.head], Ending.TIMEOUT)
        return math.inf

    def _end_overdue(self, worker: Worker, started: list[Ticket], now: float) -> float:
        """A job that shares a worker is ended from inside. This is for one that will not be.

        Its neighbours may finish first, unless the event loop is blocked.
        """
        overdue, again = [], math.inf
        for run in map(worker.run_of, started):
            deadline = min(run.started + run.timeout, run.ending_since) + GRACE
            if now >= deadline:
                overdue.append(run)
            else:
                again = min(again, deadline)
        if not overdue or worker.state is WorkerState.TERMINATING:
            return again
        reason = _REASONS[overdue[0].ending or Ending.TIMEOUT]
        is_blocked = now - worker.heard_at >= GRACE
        if not is_blocked or len(worker.jobs) == 1:  # else any of them may be to blame
            for run in overdue:
                run.end_as(Ending.TIMEOUT, now - GRACE)
        if is_blocked or len(overdue) == len(worker.jobs):
            worker.move(WorkerEvent.TERMINATE, reason)
        else:
            worker.move(WorkerEvent.RETIRE, reason)
        return min(again, now + GRACE / 8)

    def cancel(self, worker: Worker, seqs: Collection[int]) -> None:
        """Unstarted jobs must have been taken back."""
        tickets = [ticket for ticket in worker.jobs.values() if ticket.seq in seqs]
        if worker.role.runner is not Runner.ASYNC:
            end(worker, tickets, Ending.CANCELLED)
            return
        for run in map(worker.run_of, tickets):
            if run.ending is None:
                run.end_as(Ending.CANCELLED, time.monotonic())
                worker.tell(wire.CANCEL, run.ticket.seq)
                self.look_soon(worker)


def _rest_after(misses: int) -> float:
    return SHORTEST_RUN * float(2 ** min(misses, _MOST_MISSES) - 1) / 2


def _first_report_at(worker: Worker, ticket: Ticket) -> float:
    """When a job has run long enough to be stored as running. A short task's need not be."""
    run = worker.runs.get(ticket.seq)
    usual = 0 if ticket.weight == 1 else min(2 * ticket.weight, 1) * HORIZON
    wait = min(max(SHORTEST_RUN, usual), worker.timeout_of(ticket))
    return (run.started if run else worker.since) + wait


def end(
    worker: Worker, tickets: list[Ticket], ending: Ending, reason: Reason | None = None
) -> None:
    """End started jobs, with the worker's whole process tree. Outcomes follow its exit."""
    for ticket in tickets:
        worker.run_of(ticket).end_as(ending, time.monotonic())
    if tickets:
        worker.move(WorkerEvent.TERMINATE, reason or _REASONS[ending])


def account_for_death(worker: Worker, code: int) -> list[Outcome]:
    """An outcome for each job that a dead worker had started."""
    outcomes = []
    now = time.monotonic()
    was_crowded = len(worker.jobs) > 1
    death = f"its worker {describe_exit(code)}"
    for run in list(map(worker.run_of, worker.jobs.values())):
        outcome = run.outcome(run.ending or Ending.CRASH, run.started, now)
        if run.ending is Ending.INTERRUPTED:
            outcome.lost = worker.reason is Reason.LEASE
            cause = "its host lost touch with the store" if outcome.lost else "the daemon stopped"
            outcome.error = Error("interrupted", f"{cause} before it ended")
        elif run.ending:
            pass  # a timeout or a cancel, which `run.outcome` has described
        elif worker.reason is Reason.MEMORY_LIMIT and not was_crowded:
            outcome.ending = Ending.FAILED
            outcome.error = Error("memory", f"its processes {over_limit(worker)}")
        elif was_crowded or worker.state is WorkerState.TERMINATING:
            outcome.ending = Ending.INTERRUPTED
            outcome.suspect = was_crowded
            outcome.error = Error("interrupted", f"{death} while it ran other jobs too")
        elif code < 0:
            outcome.error = Error("crash", death, signal=signal_name(-code))
        else:
            outcome.error = Error("crash", death, exit_status=code)
        worker.forget(run.ticket)
        outcomes.append(outcome)
    return outcomes
