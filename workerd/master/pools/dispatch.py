"""Carry claimed jobs to the pools, and what becomes of them back to the writer."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable

from workerd.core.attempt import Ending, Outcome, ProgressReport, Ticket
from workerd.core.catalog import Catalog
from workerd.core.pools import Runner
from workerd.master.channel import Call, Channel, CommitResult
from workerd.master.loop import Loop
from workerd.master.monitoring.attempt_stats import AttemptStats
from workerd.master.monitoring.job_output import JobOutput
from workerd.master.monitoring.log import Log
from workerd.master.pools import deadlines
from workerd.master.pools.background import BackgroundProcesses
from workerd.master.pools.feeder import Feeder
from workerd.master.pools.held import HeldJobs
from workerd.master.pools.holdings import Holdings
from workerd.master.pools.outbox import Outbox
from workerd.master.pools.polling import Polling
from workerd.master.pools.pools import Pools
from workerd.master.pools.routes import Routes
from workerd.master.pools.run import Run
from workerd.master.pools.steps import StepRelay
from workerd.master.pools.worker import Worker
from workerd.master.pools.worker_state import COUNTED, Reason, WorkerEvent, WorkerState
from workerd.protocol import wire
from workerd.scheduling.demand import Demand


class Dispatcher:
    def __init__(
        self,
        loop: Loop,
        log: Log,
        pools: Pools,
        channel: Channel,
        stats: AttemptStats,
        catalog: Catalog,
    ) -> None:
        self._pools = pools
        self._stats = stats
        self._job_output = JobOutput(log)
        self._catalog = catalog
        self._routes = Routes(pools, catalog)
        self.steps = StepRelay(channel, self._may_go_on)
        self._outbox = Outbox(channel)
        self._holdings = Holdings(self._outbox)
        self._deadlines = deadlines.Deadlines(loop, self)
        self._polling = Polling(loop)
        self.background = BackgroundProcesses(loop, log, self._outbox.add_background)
        self._feeders: dict[str, Feeder] = {}  # by pool
        self._checkpoints: dict[int, tuple[Worker, Run]] = {}  # that wait for their commit
        self._clock_offset = 0.0
        self.suspended = False  # this host has no lease, so it may run nothing

    def tickets(self) -> list[Ticket]:
        """Every job that the pools hold."""
        unsent = [ticket for held in self._holdings.waiting() for ticket in held.unsent]
        return unsent + [ticket for each in self._pools.workers for ticket in each.jobs.values()]

    # From the master

    def use_catalog(self, catalog: Catalog) -> None:
        """Jobs that have not started were claimed within the old one's limits."""
        self._catalog = catalog
        self.on_routes_changed()
        for worker in self._pools.workers:
            self.take_back(worker)
        self._holdings.release()

    def on_routes_changed(self) -> None:
        self._routes = Routes(self._pools, self._catalog)
        self._holdings.release(self._routes.lacks)
        self._outbox.hurry()

    def pass_on(self, call: Call) -> None:
        self._outbox.add_call(call)

    def flush(self) -> None:
        self._outbox.hurry()
        self.step()

    def suspend(self) -> None:
        """Give every job up at once: other hosts are about to take them."""
        self.suspended = True
        self.interrupt(self._pools.workers, Reason.LEASE, kill=True)
        self._holdings.release()

    def resume(self) -> None:
        self.suspended = False
        self._outbox.hurry()

    def interrupt(self, workers: Iterable[Worker], reason: Reason, kill: bool) -> None:
        """End the jobs of these workers, and what earlier jobs left running."""
        for worker in workers:
            self.take_back(worker)
            if worker in self.background:
                self.background.end(worker, reason)
            deadlines.end(worker, list(worker.jobs.values()), Ending.INTERRUPTED, reason)
            if worker.state is WorkerState.EXITING:
                worker.kill()
            if kill and worker.state is WorkerState.TERMINATING:
                worker.kill()

    # From the writer

    def deliver(self, result: CommitResult) -> None:
        self._clock_offset = self._stats.clock_offset = result.clock_offset
        if claim := result.claim:
            self._holdings.add(claim, lambda: self._pools.workers)
            if claim.tickets:
                self._outbox.count_delivery()
            if self.suspended or result.catalog is not self._catalog:
                self._holdings.release()
            elif claim.routes is not self._routes.by_name:
                self._holdings.release(self._routes.lacks)
        if result.stored or result.refused or result.recalled or result.cancelling:
            self._act_on_news(result)
        self._feed()
        self.background.cancel(result.cancelling_background)

    def _act_on_news(self, result: CommitResult) -> None:
        for report in result.stored:
            self._answer_checkpoint(report, is_stored=True)
        for report in result.refused:
            self._answer_checkpoint(report, is_stored=False)
        lost = {report.ticket.seq for report in result.refused if self._runs(report.ticket)}
        if result.recalled or result.cancelling or lost:
            self._stop(result.recalled, result.cancelling | lost)

    def disown(self, seqs: set[int]) -> None:
        """End these jobs, which the store no longer takes to be this host's."""
        self._stop(set(), seqs)

    def _runs(self, ticket: Ticket) -> bool:
        return any(worker.jobs.get(ticket.seq) is ticket for worker in self._pools.workers)

    def _stop(self, recalled: set[int], cancelled: set[int]) -> None:
        """First take these jobs back. Only those that are left have started."""
        seqs = recalled | cancelled
        for worker in self._pools.workers:
            if not worker.jobs.keys().isdisjoint(seqs):
                self.take_back(worker)
                self._deadlines.cancel(worker, cancelled)
        self._holdings.release(lambda ticket: ticket.seq in seqs)

    def _answer_checkpoint(self, report: ProgressReport, is_stored: bool) -> None:
        ticket = report.ticket
        if report.saved is not None and (waiting := self._checkpoints.pop(ticket.seq, None)):
            worker, run = waiting
            worker.tell(wire.GO_ON, ticket.seq, is_stored and self._may_go_on(worker, run))

    def _may_go_on(self, worker: Worker, run: Run) -> bool:
        turn = worker.code.catalog.tasks[run.ticket.task].slice or math.inf
        in_turn = time.monotonic() - run.started < turn and not self._pools.stopping
        return in_turn and run.ending is None

    # From the workers

    def on_outcomes(self, worker: Worker, outcomes: list[Outcome]) -> None:
        self._outbox.add_outcomes(outcomes)
        if self._catalog.log.output:
            self._job_output.on_outcomes(outcomes)
        self._stats.enter(outcomes)
        tickets = [outcome.ticket for outcome in outcomes]
        self._holdings.note_starts(tickets)
        self._review(worker, -self._holdings.remove(tickets))
        if worker.jobs and worker.role.runner is not Runner.ASYNC:
            self._deadlines.look_soon(worker)
        elif not self._holdings.has_more_like(tickets[-1]):
            self._outbox.hurry()

    def on_too_late(self, worker: Worker, ticket: Ticket) -> None:
        self._holdings.release_refused(ticket)
        self._review(worker, -ticket.weight)

    def on_news(self, worker: Worker) -> None:
        self._polling.review(worker)
        self._deadlines.look_soon(worker)

    def on_checkpoint(self, worker: Worker, run: Run, saved: str) -> None:
        self._checkpoints[run.ticket.seq] = (worker, run)
        self.on_reports(worker, [run.report_checkpoint(saved)])

    def on_steps(self, worker: Worker, frames: list[tuple[int, bytes]]) -> None:
        self.steps.pass_on(worker, frames)
        self._polling.review(worker)

    def on_reports(self, worker: Worker, reports: list[ProgressReport]) -> None:
        self._outbox.add_reports(reports)
        if self._catalog.log.output:
            self._job_output.on_reports(reports)
        self._holdings.note_starts([report.ticket for report in reports])
        ticket = reports[0].ticket
        if ticket.weight < 1:
            before, route = ticket.weight, self._routes.by_name.get(ticket.route)
            self._holdings.weigh_as_long(ticket, route.size if route else 0)
            self._review(worker, 1 - before)

    def on_background(self, worker: Worker, run: Run, pids: list[int]) -> None:
        self.background.add(worker, run, pids)

    def on_state(self, worker: Worker) -> None:
        if worker.state is not WorkerState.SERVING:
            self.take_back(worker)
        self._review(worker)
        if worker.state not in COUNTED:
            self._outbox.hurry()  # its jobs no longer take room in the pool

    def on_exit(self, worker: Worker, code: int) -> None:
        self.take_back(worker)
        outcomes = deadlines.account_for_death(worker, code)
        if worker in self.background:
            self.background.on_exit(worker, code)
        worker.close()
        self._deadlines.forget(worker)
        self._review(worker)
        if outcomes:
            for outcome in outcomes:
                self._checkpoints.pop(outcome.ticket.seq, None)
            self.on_outcomes(worker, outcomes)
            self._outbox.hurry()
        self._pools.forget_removed()

    def _review(self, worker: Worker, change: float = 0.0) -> None:
        self._feeder_of(worker.code.pool).review(worker, change)
        self._polling.review(worker)
        if worker.state is WorkerState.DRAINING and not worker.jobs:
            has_left = worker in self.background
            worker.move(WorkerEvent.LEFT_PROCESSES if has_left else WorkerEvent.DRAINED)

    def _feeder_of(self, name: str) -> Feeder:
        pool, feeder = self._pools.by_name[name], self._feeders.get(name)
        if feeder is None or feeder.pool is not pool:
            feeder = self._feeders[name] = Feeder(pool, self._holdings.limits, self._on_sent)
        return feeder

    def _on_sent(self, worker: Worker) -> None:
        self._deadlines.on_sent(worker)
        self._polling.review(worker)

    def take_back(self, worker: Worker) -> None:
        """The one way in which jobs leave a worker unstarted. They are held here again."""
        if tickets := worker.take_back() if worker.jobs else []:
            self._holdings.put_back(tickets)
            self._review(worker, -sum([ticket.weight for ticket in tickets]))
            if any(map(self._cannot_go_elsewhere, tickets)):
                self._holdings.release(self._cannot_go_elsewhere)

    def _cannot_go_elsewhere(self, ticket: Ticket) -> bool:
        return bool(ticket.follows) or self._routes.lacks(ticket)

    # Each turn of the loop

    def step(self) -> float:
        """Returns when it next has something to do."""
        again = min(self._holdings.release_stale(), self._feed())
        return min(again, self._outbox.post(self._demand()))

    def _feed(self) -> float:
        waiting: defaultdict[str, list[HeldJobs]] = defaultdict(list)
        for held in self._holdings.waiting():
            waiting[self._routes.pools[held.route].name].append(held)
        again = math.inf
        for name, some in waiting.items():
            feeder = self._feeder_of(name)
            feeder.feed(some, self._clock_offset)
            again = min(again, feeder.again_at)
        return again

    def _demand(self) -> Demand | None:
        pools, routes = self._pools, self._routes
        if pools.stopping or pools.loader is None or self.suspended:
            return None
        leaving = [worker for pool in pools.by_name.values() for worker in pool.leaving]
        holdings = self._holdings.describe(t for worker in leaving for t in worker.jobs.values())
        return Demand(
            routes.by_name,
            routes.by_task,
            self._stats.costs.by_kind,
            holdings,
            pools.knows_all_tasks,
            self._stats.costs.streaks,
            self._holdings.bytes_held,
            self._stats.costs.of_new_kind,
            made_at=time.monotonic(),
        )
