from types import SimpleNamespace

import pytest

from workerd.core.attempt import Ticket
from workerd.master.pools.feeder import Feeder
from workerd.master.pools.held import HeldJobs
from workerd.master.pools.order_window import OrderWindow
from workerd.master.pools.pool import PLAIN
from workerd.master.pools.worker_state import WorkerState


class Worker:
    role = PLAIN
    state = WorkerState.SERVING

    def __init__(self, may_be_stuck=False):
        self.jobs = {}
        self.may_be_stuck = may_be_stuck

    def add(self, tickets):
        self.jobs |= {ticket.seq: ticket for ticket in tickets}

    def send(self):
        pass

    @property
    def head(self):
        return next(iter(self.jobs.values()))


def send(window, seqs):
    worker = Worker()
    worker.jobs = {seq: SimpleNamespace(seq=seq, shares=False) for seq in seqs}
    window.note_sent(worker, list(worker.jobs.values()))
    return worker


def test_later_jobs_stop_until_those_behind_a_stuck_one_are_taken_back():
    window = OrderWindow()
    stuck = send(window, range(10))
    send(window, range(10, 64)).jobs.clear()
    assert window.room(workers=4) == 0
    stuck.jobs = {0: stuck.head}
    assert window.room(workers=4) == 64


def test_jobs_that_each_have_a_worker_hold_none_up():
    window = OrderWindow()
    for seq in range(500):
        send(window, [seq])
    assert window.room(workers=4) == 64


def test_the_window_grows_with_the_jobs_that_have_run():
    window = OrderWindow()
    send(window, range(80_000)).jobs.clear()
    assert window.room(workers=4) == 10_000
    assert window.room(workers=64) == 80_000


@pytest.mark.parametrize("followers", [0, 9])
def test_a_worker_that_may_be_stuck_holds_up_only_one_job_and_those_with_its_lock(followers):
    tickets = [Ticket(seq, "", "a", None, 0, 0, 0, None, None) for seq in range(1, 1000)]
    for ticket in tickets:
        ticket.queue, ticket.weight = "default", 0.001
    for ticket in tickets[1 : 1 + followers]:
        ticket.follows = ticket.seq - 1
    held = HeldJobs("default", "default")
    held.add(tickets, 0)
    pool = SimpleNamespace(size=2, roles={"a": PLAIN}, grow=lambda role, count: None)
    feeder = Feeder(pool, {}, on_sent=lambda worker: None)
    stuck, sound = Worker(may_be_stuck=True), Worker()
    feeder.review(sound)
    feeder.review(stuck)
    while held.unsent:
        feeder.feed([held], 0)
        assert sound.jobs
        sound.jobs.clear()
        feeder.review(sound)
    assert len(stuck.jobs) == 1 + followers
