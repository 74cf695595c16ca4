"""Watch started jobs: report on the long ones, time them out, and explain a worker's death."""

import math
import time
from collections.abc import Collection

from workerd.core.attempt import Ending, Outcome, ProgressReport
from workerd.core.demand import SECONDS_PER_BYTE
from workerd.core.job import Error
from workerd.core.parsing.values import show_duration
from workerd.linux.processes import describe_exit, signal_name
from workerd.master.pools.worker import GRACE, Run, Worker
from workerd.protocol import wire

SHORTEST_RUN = 0.01  # a job that ends sooner is never stored as running
LEASE_LAPSED = "lease"  # a reason to retire
_PROGRESS_PERIOD = 0.1
_OUTPUT_PERIOD = 0.25
_MOST_MISSES = 11
_SECONDS_TO_MOVE = 30e-6  # one job, on a busy machine
_REASONS = {Ending.TIMEOUT: "timeout", Ending.CANCELLED: "cancel", Ending.INTERRUPTED: "stop"}


def _limit(worker: Worker, task: str) -> float:
    return worker.template.catalog.tasks[task].timeout


def patience(worker: Worker) -> float:
    """How long to leave it its jobs.

    Moving them takes time too, and a worker that is short of CPU needs longer at each try. With
    less than this, workers only pass a line to and fro.
    """
    to_move = len(worker.jobs) * _SECONDS_TO_MOVE + worker.batch_bytes * SECONDS_PER_BYTE
    return to_move + _after_misses(worker)


def _after_misses(worker: Worker) -> float:
    return SHORTEST_RUN * float(2**worker.misses - 1)


def _notable_after(worker: Worker, horizon: float) -> float:
    head = worker.head
    expected = 2 * head.cost if head.cost < horizon and len(worker.jobs) > 1 else 0
    return min(max(SHORTEST_RUN, expected, patience(worker)), _limit(worker, head.task))


def is_stuck(worker: Worker, now: float, horizon: float) -> bool:
    """Whether its current job has run long enough for those behind it to go elsewhere."""
    if worker.head.shares or (worker.stalled and worker.holding == 1):
        return False
    if now - worker.since >= _notable_after(worker, horizon):
        worker.read()
    return bool(worker.jobs) and now - worker.since >= _notable_after(worker, horizon)


def miss(worker: Worker, now: float) -> bool:
    """It left a job untouched: it may be starved of CPU, or stopped. Returns whether to shun it."""
    if now - worker.since < SHORTEST_RUN:  # it has only just finished
        return False
    worker.misses += 1
    worker.look_at = now + _after_misses(worker) / 4
    if worker.misses >= _MOST_MISSES:
        worker.kill()
    return True


def look(worker: Worker, now: float, horizon: float) -> list[ProgressReport]:
    """Returns news for the store, and sets when to look again."""
    if not worker.head.shares and not worker.stalled:
        worker.look_at = worker.since + _notable_after(worker, horizon)
        return []
    reports, again = [], math.inf
    for run in list(worker.runs.values()) if worker.head.shares else [worker.run_of(worker.head)]:
        # A job that shares a worker is ended from inside, unless it blocks the event loop.
        grace = GRACE if run.ticket.shares else 0
        deadline = run.started + _limit(worker, run.ticket.task) + grace
        if run.cancelled_at:
            deadline = min(deadline, run.cancelled_at + grace)
        if now >= deadline:
            end(worker, run, run.ending or Ending.TIMEOUT)
        else:
            again = min(again, deadline)
        kept = min(run.output.total, 1 << 20)
        due = math.inf if run.announced else run.started + SHORTEST_RUN
        if run.progress:
            due = min(due, run.told_at + _PROGRESS_PERIOD)
        if run.output.total > run.output_told:  # each report carries all of it
            due = min(due, run.told_at + _OUTPUT_PERIOD + kept * 2e-6)
        if now >= due:
            reports.append(sight(worker, run, now, output=True))
        else:
            again = min(again, due)
    worker.look_at = max(again, now + 0.02) if len(worker.runs) > 1 else again
    return reports


def sight(worker: Worker, run: Run, now: float, output: bool) -> ProgressReport:
    report = ProgressReport(run.ticket, run.started, worker.pid, progress=run.progress)
    run.announced, run.progress = True, None
    if output:
        run.told_at = now
        if run.output.total > run.output_told:
            report.output, run.output_told = run.output.kept(), run.output.total
    return report


def end(worker: Worker, run: Run, ending: Ending) -> None:
    """End a started job's process tree. Its outcome follows the worker's exit."""
    run.ending = run.ending or ending
    if not worker.signalled:
        worker.retiring = _REASONS[ending]
    worker.terminate()


def cancel(worker: Worker, seqs: Collection[int]) -> None:
    """Unstarted jobs must have been taken back."""
    for ticket in [worker.jobs[seq] for seq in seqs if seq in worker.jobs]:
        run = worker.run_of(ticket)
        if not ticket.shares:
            end(worker, run, Ending.CANCELLED)
        elif not run.ending:
            run.ending, run.cancelled_at, worker.look_at = Ending.CANCELLED, time.monotonic(), 0
            worker.tell(wire.CANCEL, ticket.seq)


def account_for_death(worker: Worker, code: int) -> list[Outcome]:
    """An outcome for each job that a dead worker had started."""
    outcomes, now, crowded = [], time.monotonic(), len(worker.jobs) > 1
    for run in [worker.run_of(ticket) for ticket in worker.jobs.values()]:
        outcome = Outcome(run.ticket, run.ending or Ending.CRASH, run.started, now, worker.pid)
        death = f"its worker {describe_exit(code)}"
        if run.ending is Ending.INTERRUPTED:
            outcome.lost = worker.retiring == LEASE_LAPSED
            cause = "its host lost touch with the store" if outcome.lost else "the daemon stopped"
            outcome.error = Error("interrupted", f"{cause} before it ended")
        elif run.ending is Ending.CANCELLED:
            pass
        elif crowded or (worker.signalled and not run.ending):
            outcome.ending, outcome.suspect = Ending.INTERRUPTED, crowded
            outcome.error = Error("interrupted", f"{death} while it ran other jobs too")
        elif run.ending is Ending.TIMEOUT:
            limit = show_duration(_limit(worker, run.ticket.task))
            outcome.error = Error("timeout", f"it did not end within its timeout of {limit}")
        elif code < 0:
            outcome.error = Error("crash", death, signal=signal_name(-code))
        else:
            outcome.error = Error("crash", death, exit_status=code)
        outcomes.append(worker.conclude(run, outcome))
    return outcomes
