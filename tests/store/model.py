"""Drive the store's rules through a random history, and check what must hold after each commit.

Hosts, workers and the clock are simulated; the rules and the database are real.
"""

import json
import time
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from random import Random

from msgspec.structs import replace

from workerd.core.attempt import Ending, Outcome, ProgressReport
from workerd.core.catalog import (
    CALLBACK_QUEUE,
    CALLBACK_TASK,
    Catalog,
    Pool,
    Queue,
    Retention,
    Task,
    TenantLimits,
)
from workerd.core.errors import StoreError
from workerd.core.job import ENDED, Chore, Error, Job, State, Timer, WaitsFor
from workerd.core.pools import alone
from workerd.core.request import decode
from workerd.core.validate import Validator
from workerd.scheduling.demand import Demand, Holding, Route
from workerd.store import actions
from workerd.store.db import results, rows
from workerd.store.jobs import after_end, chores, cycles, outcomes, ready_queue, retention, timers
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.claim import Claimer
from workerd.store.jobs.transaction import Transaction
from workerd.store.submit import Sent, submit

QUEUES = {
    "default": Queue(),
    "narrow": Queue(slots=2),
    "paced": Queue(rate=2),
    "both": Queue(slots=1, rate=5),
    "tenants": Queue(per_tenant=TenantLimits(slots=2, rate=2)),
}
TASKS = {
    "plain": Task(call="m:f"),
    "patient": Task(call="m:f", retries=2, backoff=1, queue="narrow"),
    "once": Task(call="m:f", on_crash="fail", on_failure="plain"),
    "shared": Task(call="m:f", concurrency=3),
    "pinned": Task(call="m:f", hosts=["host0"]),
    "multi": Task(builtin="multi", timeout=30),
}
MISINDEXED = """
    rare_state IS DISTINCT FROM nullif(nullif(state, 'queued'), 'succeeded')
    OR awaited_by IS DISTINCT FROM CASE WHEN finished_at IS NULL THEN parent END
    OR open_key IS DISTINCT FROM CASE WHEN coalesce(started_at, finished_at) IS NULL
        THEN unique_key END
"""
HEADS = "queue, lane, tenant, priority, behind, place, wake_at"
ENDINGS = [Ending.SUCCEEDED] * 12 + list(Ending)


class Daemon:
    def __init__(self, number):
        self.host_id = f"home{number}"
        self.catalog = Catalog(
            host=f"host{number}",
            tasks={**TASKS, CALLBACK_TASK: Task(call="m:f", concurrency=2, queue=CALLBACK_QUEUE)},
            queues={**QUEUES, CALLBACK_QUEUE: Queue()},
            pool=Pool(queues=["default", "narrow"] if number == 2 else []),
            retention=Retention(succeeded=20, failed=60),
        )
        self.catalog.lanes = {"shared": "shared", CALLBACK_TASK: CALLBACK_TASK}
        self.claimer = Claimer()
        self.limits = {}  # by queue, as its last claims granted them
        self.tickets = {}  # by seq
        self.started = set()  # seqs that the store knows to be running
        self.succeeded = set()  # seqs, whose followers its workers would start
        self.stale = []  # tickets that were taken from it

    def startable(self):
        return [t for t in self.tickets.values() if not t.follows or t.follows in self.succeeded]


class Model:
    def __init__(self, db, seed, allowance=None):
        """A small `allowance` of jobs spreads even these small cascades over many commits."""
        self.allowance = allowance
        self.may_have_cycle = False
        self.edges = []
        self.chores = set()  # as of the last commit
        self.db, self.random, self.now = db, Random(seed), 1_800_000_000.0
        self.daemons = [Daemon(number) for number in range(3 if db.shared else 1)]
        self.jobs = {}  # by id, as of the last commit
        self.accepted = set()
        self.claims = defaultdict(dict)  # by queue: when each job was handed out
        self.tenant_claims = defaultdict(dict)  # the same, by tenant
        self.seen = Counter()
        self._ids = 0

    def run(self, steps):
        weights = {
            self.submit: 16,
            self.claim: 26,
            self.sight: 8,
            self.finish: 26,
            self.release: 3,
            self.crash: 2,
            self.report_late: 2,
            self.cancel: 4,
            self.retry: 4,
            self.pause: 2,
            self.tangle: 1,
            self.submit_alike: 3,
            self.prune: 2,
            self.do_chores: 12 if self.allowance else 2,
            self.break_cycles: 1,
            self.fail_to_commit: 2,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            self.now += self.random.choice([0, 0, 0.01, 0.3, 2])
            step(self.random.choice(self.daemons))
        self.drain()

    def transact(self, daemon, work):
        with self.db.writing():
            tx = Transaction(self.db, daemon.catalog, self.now, daemon.host_id)
            tx.chores.allowance = self.new_allowance()
            answer = work(tx)
            settle(tx)
            timers.fire_timers(tx, timers.due_timers(tx))
            settle(tx)
            tx.close()
        self.may_have_cycle |= tx.may_close_cycle
        return answer

    def new_allowance(self):
        if not self.allowance:
            return chores.Allowance()
        rounds, jobs = self.random.randint(0, 3), self.random.randint(1, self.allowance)
        return chores.Allowance(rounds, jobs)

    def commit(self, daemon, work, then=lambda answer: None):
        then(self.transact(daemon, work))
        self.check()

    def some(self, items, most=4):
        items = list(items)
        return self.random.sample(items, min(len(items), self.random.randint(1, most)))

    # Steps

    def request(self, known, depth=0):
        choice, chance = self.random.choice, self.random.random
        job = {"task": choice([name for name in TASKS if name != "multi" or depth < 2])}
        job["args"] = choice([None, None, None, [1], ['"\\\n\0é{,}'], ["x" * 3000]])
        if job["task"] == "multi":
            job["args"] = [self.request(known, depth + 1) for _ in range(choice([0, 1, 3]))]
        if chance() < 0.3:
            return job
        options = {
            "queue": choice(list(QUEUES)),
            "priority": choice([-1, 1, 5]),
            "delay": choice([0, 1, 5]),
            "expires_in": choice([5, 10]),
            "unique": choice("uv"),
            "lock": choice("abc"),
            "after": self.some(known[-12:], 2),
            "reply": True,
            "callback": "https://example.org/",
        }
        job |= {name: value for name, value in options.items() if chance() < 0.2}
        if chance() < 0.4:
            job["tenant"] = choice("xyz")
        if not depth:
            self._ids += 1
            job["id"] = f"j{self._ids}" if chance() < 0.95 else f"j{self._ids // 2}"
            known.append(job["id"])
        return job

    def tangle(self, daemon):
        """Multi jobs whose children wait for each other's locks, or for a job outside."""
        self._ids += 1
        one, other, outside = (f"t{self._ids}{letter}" for letter in "abc")
        wait = self.random.choice([{"lock": other}, {"after": outside}])
        crosswise = {"task": "plain", "lock": self.random.choice([one, "a"])}
        jobs = [
            {"id": one, "task": "multi", "lock": one, "args": [{"task": "plain", **wait}]},
            {"id": other, "task": "multi", "lock": other, "args": [crosswise]},
            {"id": outside, "task": "plain", "after": self.random.choice([one, other])},
        ]
        self.commit(daemon, self.submitting(jobs))

    def submit_alike(self, daemon):
        """Jobs that line up behind one lock, or behind one tenant's limits."""
        rule = self.random.choice([{"lock": "a"}, {"tenant": "x", "queue": "tenants"}])
        self.commit(daemon, self.submitting([{"task": "plain", **rule}] * 4))

    def submitting(self, jobs=None):
        known = [id for id in self.jobs if id[0] == "j" and "@" not in id]
        jobs = jobs or [self.request(known) for _ in range(self.random.randint(1, 5))]
        requests = [decode(json.dumps(job).encode()) for job in jobs]
        return lambda tx: submit(tx, Validator(tx.catalog), [Sent(requests, "model", tx.now)])

    def submit(self, daemon):
        def note(results):
            self.accepted |= {job.id for job in results if isinstance(job, Job)}

        self.commit(daemon, self.submitting(), note)

    def claiming(self, daemon, workers):
        by_task = self.random.choice([{}, {"plain": 0.002, "patient": 0.01, "once": 0.0001}])
        costs = {(task, queue): by_task[task] for task in by_task for queue in QUEUES}
        served = tuple(daemon.catalog.pool.queues)
        routes = {"": Route(workers, queues=served), "shared": Route(3, True, served)}
        routes[CALLBACK_TASK] = Route(2, True)
        by_task = {task: daemon.catalog.lanes.get(task, "") for task in daemon.catalog.tasks}
        by_task |= {alone("shared"): "", alone(CALLBACK_TASK): ""}
        if daemon.catalog.host != "host0":
            del by_task["pinned"]
        weights = Counter()
        for ticket in daemon.tickets.values():
            weights[ticket.route, ticket.queue] += ticket.weight
        holdings = [Holding(*key, weight) for key, weight in weights.items()]
        demand = Demand(routes, by_task, costs, holdings, streaks=dict.fromkeys(costs, 100))
        return lambda tx: daemon.claimer.claim(tx, demand)

    def claim(self, daemon, workers=None):
        def hold(claim):
            daemon.limits |= claim.limits
            for ticket in claim.tickets:
                assert all(ticket.seq not in each.tickets for each in self.daemons), "given twice"
                assert ticket.queue not in paused
                assert ticket.due_at <= self.now
                assert ticket.args is not None
                if self.db.shared:
                    assert ticket.task != "pinned" or daemon.catalog.host == "host0"
                    served = daemon.catalog.pool.queues or list(QUEUES)
                    assert ticket.queue in (*served, CALLBACK_QUEUE)
                daemon.tickets[ticket.seq] = ticket
                self.seen["follower"] += bool(ticket.follows)
                if ticket.queue == "tenants" and ticket.tenant:
                    self.tenant_claims[ticket.tenant][ticket.seq, ticket.token] = self.now
                self.claims[ticket.queue][ticket.seq, ticket.token] = ticket.not_before
                if ticket.task == "once":
                    daemon.started.add(ticket.seq)

        paused = self.paused
        self.commit(daemon, self.claiming(daemon, workers or self.random.randint(1, 5)), hold)

    def sight(self, daemon, tickets=None):
        tickets = tickets or self.some(daemon.startable())
        news = [
            ProgressReport(
                each, time.monotonic(), 7, *self.random.choice([(), (b"\0\xff", "{}", "1")])
            )
            for each in tickets
        ]
        daemon.started |= {ticket.seq for ticket in tickets}
        self.commit(daemon, lambda tx: outcomes.record_reports(tx, news))

    def outcome(self, ticket, ending):
        now, good = time.monotonic(), ending in (Ending.SUCCEEDED, Ending.YIELDED)
        padding = "é" * results.LARGE if self.random.random() < 0.1 else ""
        return Outcome(
            *(ticket, ending, now, now, 7),
            result=json.dumps(ticket.id + padding) if ending is Ending.SUCCEEDED else None,
            output=self.random.choice([None, b"printed"]),
            error=None if good else Error("exception", "it broke\0"),
        )

    def finish(self, daemon, endings=ENDINGS, most=4):
        tickets = self.some(daemon.startable(), most)
        ends = [self.outcome(ticket, self.random.choice(endings)) for ticket in tickets]
        daemon.succeeded |= {end.ticket.seq for end in ends if end.ending is Ending.SUCCEEDED}
        self.let_go(daemon, tickets)
        self.commit(daemon, lambda tx: outcomes.record_outcomes(tx, ends))
        for end in ends:
            job = self.jobs[end.ticket.id]
            if end.ending is Ending.SUCCEEDED:
                assert (job.state, self.result_of(job)) == (State.SUCCEEDED, json.loads(end.result))
            elif job.task == "once" and end.ending in (Ending.CRASH, Ending.INTERRUPTED):
                assert job.state == State.FAILED

    def result_of(self, job):
        with self.db.reading():
            [record] = results.records_of(self.db, [job])
        return json.loads(bytes(record.result))

    def let_go(self, daemon, tickets):
        for ticket in tickets:
            del daemon.tickets[ticket.seq]
            daemon.started.discard(ticket.seq)
        daemon.stale += tickets  # a commit that is in doubt is sent again

    def release(self, daemon, tickets=None):
        tickets = tickets or self.some(daemon.tickets.values())
        self.let_go(daemon, tickets)
        for ticket in tickets:  # it never started, so it does not count against a rate
            del self.claims[ticket.queue][ticket.seq, ticket.token]
            self.tenant_claims[ticket.tenant].pop((ticket.seq, ticket.token), None)
        self.commit(daemon, lambda tx: outcomes.release(tx, tickets))

    def crash(self, daemon):
        """It starts again, or another host takes its jobs back."""
        tickets = list(daemon.tickets.values())
        once = [t.id for t in tickets if t.task == "once" and t.seq in daemon.started]
        self.let_go(daemon, tickets)
        daemon.claimer = Claimer()

        def recover(tx):
            if host := tx.hosts.by_id.get(daemon.host_id):
                outcomes.recover(tx, host)

        self.commit(self.random.choice(self.daemons), recover)
        assert all(self.jobs[id].state == State.FAILED for id in once)

    def report_late(self, daemon):
        self.commit(daemon, lambda tx: None)  # the timers that are due
        before, tickets = self.jobs, self.some(daemon.stale[-20:])

        def report(tx):
            news = [ProgressReport(each, 0, 7, saved='"late"') for each in tickets]
            assert not outcomes.record_reports(tx, news)
            outcomes.record_outcomes(tx, [self.outcome(t, Ending.SUCCEEDED) for t in tickets])
            outcomes.release(tx, tickets)

        self.commit(daemon, report)
        assert self.jobs == before

    def cancel(self, daemon):
        ids = self.some(id for id, job in self.jobs.items() if job.state not in ENDED)
        self.commit(daemon, lambda tx: actions.cancel(tx, ids))

    def retry(self, daemon):
        states = ENDED - {"succeeded"} | {"scheduled"}
        ids = self.some(id for id, job in self.jobs.items() if job.state in states)
        self.commit(daemon, lambda tx: actions.retry(tx, ids))

    def pause(self, daemon):
        queue, paused = self.random.choice(list(QUEUES)), self.random.random() < 0.4
        self.commit(daemon, lambda tx: actions.pause(tx, queue, paused))

    def prune(self, daemon):
        def work(tx):
            tx.db.run("DELETE FROM replies WHERE home = ?", tx.host_id)
            retention.prune(tx, 0)

        self.commit(daemon, work)

    def do_chores(self, daemon):
        def work(tx):
            if stored := chores.oldest(tx.db):
                after_end.resume(tx, stored, list(stored.turns), self.new_allowance())

        self.commit(daemon, work)

    def break_cycles(self, daemon):
        with self.db.reading():
            found = cycles.find(self.db)
        assert bool(found) == self.has_cycle()
        assert not found or self.may_have_cycle, "no search would have been made"
        self.may_have_cycle = bool(found)
        self.seen["cycle"] += len(found)
        self.commit(daemon, lambda tx: cycles.break_up(tx, found))

    def has_cycle(self):
        graph = defaultdict(list)
        by_seq = {job.seq: job for job in self.jobs.values()}
        holders = {job.lock_key: job.seq for job in by_seq.values() if job.lock_turn == 0}
        for job in by_seq.values():
            if job.waits_for is WaitsFor.LOCK:
                graph[job.seq].append(holders[job.lock_key])
            if job.parent and by_seq[job.parent].waits_for is WaitsFor.CHILDREN:
                graph[job.parent].append(job.seq)
        for needs, job, met in self.edges:
            if not met:
                graph[job].append(needs)
        try:
            TopologicalSorter(graph).prepare()
        except CycleError:
            return True
        return False

    def fail_to_commit(self, daemon):
        before, parts = self.jobs, [self.submitting(), self.claiming(daemon, 3)]

        def work(tx):
            for part in parts:
                part(tx)
                settle(tx)
            tx.close()
            raise StoreError("the disk is full")

        try:
            self.transact(daemon, work)
        except StoreError as error:
            assert str(error) == "the disk is full"
        self.check()
        assert self.jobs == before

    def drain(self):
        """With nothing paused and every attempt a success, each job comes to an end."""
        for queue in QUEUES:
            self.commit(self.daemons[0], lambda tx, queue=queue: actions.pause(tx, queue, False))
        idle = 0
        while unended := [job for job in self.jobs.values() if job.state not in ENDED]:
            assert idle < 8, f"stranded: {unended}"
            self.now += 1 + 3 * idle
            idle += 1
            self.break_cycles(self.daemons[0])
            while self.chores:
                idle = 0
                self.do_chores(self.daemons[0])
            for daemon in self.daemons:
                self.claim(daemon, 20)
                while daemon.startable():
                    idle = 0
                    self.finish(daemon, [Ending.SUCCEEDED], 100)
                if daemon.tickets:
                    self.release(daemon, list(daemon.tickets.values()))

    # What must hold

    paused = frozenset()

    def check(self):
        db = self.db
        with db.reading():
            jobs = rows.select(db, "ORDER BY seq")
            counts = db.rows("SELECT state, queue, jobs FROM counts WHERE jobs <> 0")
            bundles = db.rows("SELECT queue, tenant, priority, due_at, seqs FROM line")
            self.check_heads(db.rows(f"SELECT {HEADS} FROM line WHERE tenant <> '' ORDER BY turn"))
            self.edges = edges = db.rows("SELECT needs, job, met FROM edges")
            self.paused = {name for (name,) in db.rows("SELECT name FROM queues WHERE paused = 1")}
            assert not db.rows(f"SELECT id FROM jobs WHERE {MISINDEXED}")
            apart = {seq for (seq,) in db.rows("SELECT seq FROM payloads")}
            self.chores = set(db.rows("SELECT kind, seq FROM chores"))
            parts = dict(
                db.rows("SELECT result_key, sum(octet_length(data)) FROM results GROUP BY 1")
            )
            tried = {seq for (seq,) in db.rows("SELECT seq FROM attempts")}
            hosts = Transaction(db, self.daemons[0].catalog, self.now).hosts.by_id
        before, self.jobs = self.jobs, {job.id: job for job in jobs}
        by_seq = {job.seq: job for job in jobs}
        self.seen.update(job.state for job in jobs)
        self.seen.update(kind for kind, _ in self.chores)

        assert self.accepted <= self.jobs.keys(), "a job is lost"
        self.accepted.clear()
        self.check_history(before, by_seq)
        assert parts.keys() == {job.result_key for job in jobs} - {None}
        assert all(parts[job.result_key] == job.result_size for job in jobs if job.result_size)
        assert {row[:2]: row[2] for row in counts} == Counter((j.state, j.queue) for j in jobs)
        assert apart == {job.seq for job in jobs if job.size} and tried <= by_seq.keys()
        held = self.check_holdings(hosts, by_seq)
        lined_up = [(seq, *key) for *key, seqs in bundles for seq in ready_queue.decode_seqs(seqs)]
        assert sorted(lined_up) == [
            (job.seq, job.queue, job.tenant or "", job.priority, job.due_at)
            for job in jobs
            if job.state == State.QUEUED and job.seq not in held
        ]
        self.check_limits(jobs)
        self.check_waits(jobs, by_seq, edges)

    def check_heads(self, bundles):
        """A tenant's first bundle has either a place or a time to get one, and no other has."""
        seen = set()
        for *key, behind, place, wake_at in bundles:
            assert behind == (tuple(key) in seen)
            assert (place is not None) + (wake_at is not None) == (not behind)
            seen.add(tuple(key))

    def followers(self):
        return {seq for d in self.daemons for seq, each in d.tickets.items() if each.follows}

    def check_holdings(self, hosts, by_seq):
        held, running = set(), set()
        for daemon in self.daemons:
            host = hosts.get(daemon.host_id)
            seqs = {seq for each in host.held.values() for seq in each} if host else set()
            assert seqs == daemon.tickets.keys()
            assert all(map(host.holds, daemon.tickets.values())) if host else not seqs
            assert not host or (host.running.keys() == daemon.started and host.cancelling <= seqs)
            held |= seqs
            running |= daemon.started
        assert running == {seq for seq, job in by_seq.items() if job.state == State.RUNNING}
        assert all(by_seq[seq].state == State.QUEUED for seq in held - running)
        return held

    def check_limits(self, jobs):
        for name, queue in QUEUES.items():
            in_use = 0  # each host lines its jobs up on no more workers than it was granted
            for daemon in self.daemons if queue.slots else ():
                if count := sum(ticket.queue == name for ticket in daemon.tickets.values()):
                    assert daemon.limits[name].slots >= 1
                    in_use += min(count, daemon.limits[name].slots)
            assert in_use <= (queue.slots or 0)
            times = sorted(self.claims[name].values())[-12:] if queue.rate else ()
            assert all(later - first > 0.999 / queue.rate for first, later in pairwise(times))
        tickets = [ticket for daemon in self.daemons for ticket in daemon.tickets.values()]
        in_use = Counter(each.tenant for each in tickets if each.queue == "tenants" and each.tenant)
        assert max(in_use.values(), default=0) <= 2
        for claims in self.tenant_claims.values():
            times = sorted(claims.values())[-12:]
            assert all(later - first > 0.4 for first, later in pairwise(times))
        unstartable = self.followers() - {t.seq for d in self.daemons for t in d.startable()}
        active = [job for job in jobs if job.state in (State.QUEUED, State.RUNNING)]
        active = [job for job in active if job.seq not in unstartable]
        assert all(job.lock_turn == 0 for job in active if job.lock_key)
        holders = Counter(job.lock_key for job in jobs if job.lock_turn == 0)
        assert set(holders.values()) <= {1}
        assert all(job.lock_key in holders for job in jobs if job.lock_turn)

    def check_history(self, before, by_seq):
        for old in before.values():
            new = by_seq.get(old.seq)
            if new is None:
                assert old.state in ENDED, f"{old.id} is lost"
                kept = 20 if old.state == State.SUCCEEDED else 60
                assert old.parent or old.finished_at < self.now - kept, f"{old.id} went early"
                assert all(job.parent != old.seq for job in by_seq.values()), "children go first"
            elif old.state == State.SUCCEEDED:
                assert replace(new, notes=None) == replace(old, notes=None)
            elif new.state == State.SUCCEEDED and new.notes and new.notes.gathers:
                self.check_records(new, by_seq)

    def check_records(self, parent, by_seq):
        records = self.result_of(parent)
        assert {record["state"] for record in records} <= {"succeeded"}
        if not parent.notes.merged_into:
            children = [job.id for job in by_seq.values() if job.parent == parent.seq]
            assert [record["id"] for record in records] == children
            assert len(children) == json.loads(parent.progress)["total"]

    def check_waits(self, jobs, by_seq, edges):
        """Each job that does not run has a reason, which something will remove."""
        unmet = {job: by_seq[needs] for needs, job, met in edges if not met}
        assert all(by_seq[job].waits_for in (WaitsFor.AFTER, WaitsFor.MERGE) for job in unmet)
        assert all(
            need.state not in ENDED or ("wake", need.seq) in self.chores for need in unmet.values()
        )
        parents = {job.parent for job in jobs if job.state not in ENDED}
        followers = self.followers()
        for job in jobs:
            stage = job.notes.stage if job.notes else None
            assert (job.finished_at is not None) == (job.state in ENDED), job
            assert (job.waits_for is not None) == (job.state == State.WAITING), job
            assert (job.timer is None) == (job.wake_at is None), job
            waits_for_lock = bool(job.lock_turn) and job.seq not in followers
            assert (job.waits_for is WaitsFor.LOCK) == waits_for_lock, job
            assert stage in (None, Chore.REMOVE) or (stage, job.seq) in self.chores, job
            if job.notes and job.notes.follow_up_owed:
                assert ("follow_up", job.seq) in self.chores, job
            if job.state in ENDED:
                assert job.lock_turn is None and job.timer is None, job
            elif job.state == State.SCHEDULED:
                assert job.timer in (Timer.DUE, Timer.EXPIRY) and job.wake_at <= job.due_at, job
            elif job.waits_for in (WaitsFor.AFTER, WaitsFor.MERGE):
                assert job.seq in unmet or ("admit", job.seq) in self.chores, job
            elif job.waits_for is WaitsFor.CHILDREN:
                assert stage or job.seq in parents, job
            elif job.waits_for is WaitsFor.SIBLINGS:
                assert by_seq[job.parent].notes.stage, job
            elif job.notes and job.notes.after:
                assert all(self.jobs[id].state == State.SUCCEEDED for id in job.notes.after), job
