from types import SimpleNamespace

from workerd.master.pools.order_window import OrderWindow


class Worker:
    def __init__(self):
        self.jobs = {}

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
    assert window.room() == 0
    stuck.jobs = {0: stuck.head}
    assert window.room() == 64


def test_jobs_that_each_have_a_worker_hold_none_up():
    window = OrderWindow()
    for seq in range(500):
        send(window, [seq])
    assert window.room() == 64


def test_the_window_grows_with_the_jobs_that_have_run():
    window = OrderWindow()
    send(window, range(80_000)).jobs.clear()
    assert window.room() == 10_000
