"""Give claimed jobs to workers, and tell the writer how many more to claim.

Short jobs are lined up several to a worker, so that none waits for a commit between two. They are
taken back whenever another worker could start them sooner.
"""

import heapq
import math
import time

from workerd.core.attempt import Ending, Outcome, ProgressReport, Ticket
from workerd.core.catalog import CALLBACK_TASK, Catalog
from workerd.core.demand import HORIZON, PACED_HORIZON, Demand
from workerd.master.channel import Changes, Channel, CommitResult
from workerd.master.monitoring.attempt_stats import AttemptStats
from workerd.master.pools import deadlines
from workerd.master.pools.pool import Pool
from workerd.master.pools.worker import Run, Worker
from workerd.protocol import wire

_WORTH_STEALING = 0.002
_LONGEST_HORIZON = 0.25
_READ_PERIOD = 0.002  # a worker with much lined up is heard this often, not at every job


def _is_awaited(outcome: Outcome) -> bool:
    """Whether a caller or another job may be waiting for it to be stored."""
    return outcome.ticket.notes is not None or outcome.ticket.lock_turn is not None


class Dispatcher:
    def __init__(
        self, pool: Pool, channel: Channel, ledger: AttemptStats, catalog: Catalog
    ) -> None:
        self._pool, self._channel, self._ledger, self.catalog = pool, channel, ledger, catalog
        self.mail = Changes()
        self.urgent = False  # somebody waits for the mail to be committed
        self.suspended = False  # this host has no lease, so it may run nothing
        self._mail_since = 0.0
        self._horizon = HORIZON
        self._cycle = self._paced_until = 0.0
        self._seen = 0
        self._hungry = True  # the store may have jobs that there was no room for
        self._starved = False
        self._unanswered: Demand | None = None
        self._checkpoints: dict[int, tuple[Worker, Run]] = {}
        self._read_at = 0.0

    # From the writer

    def deliver(self, delivery: CommitResult) -> None:
        self._ledger.clock_offset = delivery.clock_offset
        if claim := delivery.claim:
            self._hungry, self._starved = claim.waiting > 0, claim.starved
            self._unanswered = None if claim.tickets else delivery.demand
            if claim.tickets:
                self._seen += 1
                void = self.suspended or delivery.catalog is not self.catalog
                (self._release if void else self._place)(claim.tickets)
                self._fit_horizon(delivery.seconds, claim.paced)
            if claim.outranked:
                for worker in self._pool.workers:
                    self._release(self._recall(worker))
            if claim.waiting and not any(map(self._is_idle, self._pool.workers)):
                self._pool.grow(claim.waiting)
        for worker in self._pool.workers if delivery.recalled else ():
            if worker.has_lined_up(delivery.recalled):
                self._release(self._recall(worker))
        for reports, stored in ((delivery.stored, True), (delivery.refused, False)):
            for report in reports:
                self._on_report(report, stored)
        for worker in self._pool.workers if delivery.cancelling else ():
            if any(worker.holds(seq) for seq in delivery.cancelling):
                self._release(self._recall(worker))
                deadlines.cancel(worker, delivery.cancelling)

    def _fit_horizon(self, cycle: float, paced: bool) -> None:
        """Long enough for no worker to run dry during a commit."""
        now = time.monotonic()
        if paced:
            self._paced_until = now + 1
        least = PACED_HORIZON if now < self._paced_until else HORIZON
        self._cycle += (min(cycle, _LONGEST_HORIZON) - self._cycle) / 8
        self._horizon = min(max(least, 3 * self._cycle), _LONGEST_HORIZON)

    def suspend(self) -> None:
        """Give every job up at once: other hosts are about to take them."""
        self.suspended = True
        for worker in self._pool.workers:
            self._release(self._recall(worker))
            for ticket in list(worker.jobs.values()):
                deadlines.end(worker, worker.run_of(ticket), Ending.INTERRUPTED)
            if worker.jobs:
                worker.retiring = deadlines.LEASE_LAPSED
                worker.kill()

    def _on_report(self, report: ProgressReport, stored: bool) -> None:
        ticket = report.ticket
        if report.saved is not None and (waiting := self._checkpoints.pop(ticket.seq, None)):
            worker, run = waiting
            turn = worker.template.catalog.tasks[ticket.task].slice or math.inf
            going_on = stored and time.monotonic() - run.started < turn and not self._pool.stopping
            worker.tell(wire.GO_ON, ticket.seq, going_on)
        for worker in self._pool.workers:
            if worker.confirming.get(ticket.seq) is ticket:
                del worker.confirming[ticket.seq]
                if stored:
                    self._send(worker, [ticket])
                    worker.run_of(ticket).announced = True
            elif not stored and worker.jobs.get(ticket.seq) is ticket:
                self._release(self._recall(worker))
                deadlines.cancel(worker, {ticket.seq})

    # From the workers

    def on_outcomes(self, worker: Worker, outcomes: list[Outcome]) -> None:
        self._note_mail()
        self.mail.outcomes += outcomes
        worker.stalled, worker.misses = False, 0
        if not worker.sharing:
            worker.look_at = 0
        if worker.jobs:
            worker.load -= sum([outcome.ticket.cost for outcome in outcomes])
        else:
            worker.load = 0
        if not self.urgent:
            self.urgent = worker.sharing != "" or any(map(_is_awaited, outcomes))
        self._ledger.enter(outcomes)

    def on_checkpoint(self, worker: Worker, run: Run, saved: str) -> None:
        self._checkpoints[run.ticket.seq] = (worker, run)
        report = deadlines.sight(worker, run, time.monotonic(), output=False)
        report.saved = saved
        self._tell([report])

    def on_change(self, worker: Worker) -> None:
        if worker not in self._pool.workers:
            return
        if not worker.retiring:
            self._pool.on_ready(worker)
        elif worker.template is self._pool.template:
            self._place(self._recall(worker))
        else:  # they were claimed within the old catalog's limits
            self._release(self._recall(worker))

    def on_exit(self, worker: Worker, code: int) -> None:
        unstarted = self._recall(worker)
        if outcomes := deadlines.account_for_death(worker, code):
            for outcome in outcomes:
                self._checkpoints.pop(outcome.ticket.seq, None)
            self.on_outcomes(worker, outcomes)
        self._release(unstarted)
        self.urgent = True

    # Placing

    def _room(self, worker: Worker) -> float:
        """The seconds of work that it can still be given."""
        closed = worker.retiring or worker.stalled or worker.reserved or worker.confirming
        if (
            closed
            or worker.sharing
            or worker.callbacks
            or worker.template is not self._pool.template
        ):
            return 0
        return max(self._horizon - worker.load, 0) if worker.ready else 0

    def _is_idle(self, worker: Worker) -> bool:
        return not worker.jobs and self._room(worker) > 0

    def _place(self, tickets: list[Ticket]) -> None:
        workers, tasks, horizon = self._pool.workers, self.catalog.tasks, self._horizon
        loads = [(w.load, n) for n, w in enumerate(workers) if self._room(w) > 0]
        heapq.heapify(loads)
        batches: list[list[Ticket]] = [[] for _ in workers]
        unplaced, costs, name, task = [], self._ledger.costs, "", None
        for ticket in tickets:
            if ticket.task != name:
                name, task = ticket.task, tasks.get(ticket.task)
            if ticket.shares and task and self._seat(ticket, task.concurrency):
                continue
            if task is None or not loads or name == CALLBACK_TASK:
                unplaced.append(ticket)
                continue
            load, index = loads[0]
            worker = workers[index]
            if ticket.shares or task.on_crash == "fail":
                worker.reserved, worker.sharing = [ticket], name if ticket.shares else ""
                heapq.heappop(loads)
                continue
            if name not in costs:
                ticket.cost = _LONGEST_HORIZON
            batches[index].append(ticket)
            worker.load = load = load + ticket.cost
            if load < horizon:
                heapq.heapreplace(loads, (load, index))
            else:
                heapq.heappop(loads)
        for worker, batch in zip(workers, batches, strict=False):
            if batch:
                self._send(worker, batch)
        self._release(unplaced)

    def _seat(self, ticket: Ticket, concurrency: int) -> bool:
        """Add an async job to a worker that already runs its task."""
        workers = self._pool.workers
        if ticket.task == CALLBACK_TASK and (sender := self._pool.callback_worker()):
            sender.sharing = CALLBACK_TASK
        for worker in workers:
            if (
                worker.sharing == ticket.task
                and worker.holding < concurrency
                and not worker.retiring
            ):
                worker.reserved.append(ticket)
                return True
        return False

    def _send(self, worker: Worker, tickets: list[Ticket]) -> None:
        if not worker.jobs or tickets[0].shares:
            worker.look_at = min(worker.look_at, time.monotonic() + deadlines.SHORTEST_RUN)
        worker.send(tickets)

    def _start_reserved(self, worker: Worker) -> None:
        tickets, worker.reserved = worker.reserved, []
        if worker.template.catalog.tasks[tickets[0].task].on_crash == "fail":
            worker.confirming |= {ticket.seq: ticket for ticket in tickets}
            self._tell([ProgressReport(ticket, time.monotonic(), worker.pid) for ticket in tickets])
            worker.load = _LONGEST_HORIZON
        else:
            self._send(worker, tickets)

    def _recall(self, worker: Worker) -> list[Ticket]:
        tickets = worker.take_back() + worker.reserved
        # The store may already have these as running, so it must hear that they are not.
        self._release(list(worker.confirming.values()))
        worker.reserved, worker.confirming = [], {}
        worker.load = sum([ticket.cost for ticket in worker.jobs.values()])
        if not (worker.jobs and worker.head.shares):
            worker.sharing = ""
        return tickets

    def _release(self, tickets: list[Ticket]) -> None:
        if tickets:
            self.mail.released += tickets
            self.urgent = True

    def _tell(self, reports: list[ProgressReport]) -> None:
        if reports:
            self.mail.reports += reports
            self.urgent = True

    def _note_mail(self) -> None:
        if not self.mail.outcomes:
            self._mail_since = time.monotonic()

    # Each turn of the loop

    def step(self) -> float:
        """Returns when it next has something to do."""
        now, workers = time.monotonic(), self._pool.workers
        if now >= self._read_at:
            self._read_at = now + _READ_PERIOD
            for worker in workers:
                if not worker.eager:
                    worker.read()
        for worker in workers:
            if worker.jobs and now >= worker.look_at:
                self._look(worker, now)
            elif worker.stalled and not worker.jobs and now >= worker.look_at:
                worker.stalled = False
        again = self._steal(now)
        for worker in workers:
            if worker.reserved and worker.ready and (not worker.jobs or worker.head.shares):
                self._start_reserved(worker)
            if worker.jobs or worker.stalled:
                again = min(again, worker.look_at)
            elif not worker.holding:
                worker.sharing, worker.load = "", 0
                if worker.retiring:
                    worker.dismiss()
            eager = len(worker.jobs) < 16 or worker.load < 2 * _READ_PERIOD or bool(worker.runs)
            if eager != worker.eager:
                worker.listen(eager)
            if not eager:
                again = min(again, self._read_at)
        return min(again, self._post(now))

    def _look(self, worker: Worker, now: float) -> None:
        if deadlines.is_stuck(worker, now, self._horizon):
            unstarted = self._recall(worker)
            worker.stalled = bool(worker.jobs) or deadlines.miss(worker, now)
            self._place(unstarted)
        if worker.jobs:
            self._tell(deadlines.look(worker, now, self._horizon))

    def _steal(self, now: float) -> float:
        """No job waits behind a busy worker while another is idle."""
        again, workers = math.inf, self._pool.workers
        if any(map(self._is_idle, workers)):
            for worker in workers:
                behind = worker.jobs and not worker.head.shares and worker.holding > 1
                if not behind:
                    continue
                slow_at = worker.since + max(_WORTH_STEALING, deadlines.patience(worker))
                slow = now >= slow_at
                if slow or worker.reserved or worker.load - worker.head.cost > _WORTH_STEALING:
                    unstarted = self._recall(worker)
                    worker.stalled = slow and bool(worker.jobs)
                    self._place(unstarted)
                    return now
                again = min(again, slow_at)
        return again

    def _post(self, now: float) -> float:
        """Publish the demand, and the mail once it is worth a commit."""
        demand, workers = self._demand(), self._pool.workers
        has_room = demand is not None and (
            demand.budget >= self._horizon * len(workers) / 2
            or len(demand.seats) > 1
            or any(map(self._is_idle, workers))
        )
        due = self._mail_since + self._horizon / 2
        ring = self.urgent or bool(self.mail.outcomes and (has_room or now >= due))
        if self._hungry and has_room and demand != self._unanswered:
            ring, self._hungry = True, False
        mail = None
        if ring:
            mail, self.mail, self.urgent = self.mail, Changes(), False
        self._channel.post(mail, self._seen, demand, ring)
        return due if self.mail.outcomes else math.inf

    def _demand(self) -> Demand | None:
        pool, tasks = self._pool, self.catalog.tasks
        if pool.stopping or pool.template is None or self.suspended:
            return None
        demand = Demand(0, self._horizon, self._ledger.costs)
        sharing = [w for w in pool.workers if w.sharing in tasks and not w.retiring]
        demand.seats[CALLBACK_TASK] = 0
        if pool.can_spawn and not any(worker.callbacks for worker in sharing):
            demand.seats[CALLBACK_TASK] = tasks[CALLBACK_TASK].concurrency
        members = [worker for worker in sharing if not worker.callbacks]
        if self._starved and members and len(members) >= pool.target:  # let one drain
            sharing.remove(min(members, key=lambda worker: worker.holding))
        for worker in sharing:
            free = tasks[worker.sharing].concurrency - worker.holding
            if free > 0:
                demand.seats[worker.sharing] = demand.seats.get(worker.sharing, 0) + free
        for worker in pool.workers:
            demand.budget += self._room(worker)
            if len(worker.jobs) > 1 and not worker.sharing and worker.head.cost > 0.001:
                last = next(reversed(worker.jobs.values()))
                demand.floors[last.queue] = min(last.priority, demand.floors.get(last.queue, 2**31))
        return demand
