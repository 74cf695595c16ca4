"""A host's death fails each `on_crash: fail` job that it holds, so it holds very few."""

from contextlib import closing

import pytest

from tests.store.demand import workers_for
from workerd.core.catalog import Catalog, Queue, Task
from workerd.core.job import Job
from workerd.store.db.sqlite import IN_MEMORY, Sqlite
from workerd.store.jobs.accept import accept
from workerd.store.jobs.claim import Claimer
from workerd.store.jobs.transaction import Transaction

INSTANT = 0.0001


@pytest.mark.parametrize(
    ("cost", "queue", "held"),
    [(INSTANT, Queue(), 8), (0.001, Queue(), 2), (None, Queue(), 2), (INSTANT, Queue(slots=1), 1)],
    ids=["instant", "of a millisecond", "never seen", "in a slot"],
)
def test_jobs_that_two_workers_hold(cost, queue, held):
    catalog = Catalog(tasks={"once": Task(on_crash="fail")}, queues={"default": queue})
    demand = workers_for(catalog, 2)
    demand.cost_of_new_kind = INSTANT
    demand.costs = {("once", "default"): cost} if cost else {}
    with closing(Sqlite(IN_MEMORY, write=True)) as db, db.writing() as now:
        tx = Transaction(db, catalog, now, "host")
        accept(tx, [Job(f"n{n}", "once", "default", 0, "test", "null") for n in range(100)])
        tickets = Claimer().claim(tx, demand).tickets
        running = tx.db.rows("SELECT seq FROM jobs WHERE state = 'running' ORDER BY seq")
    assert len(tickets) == held
    assert running == [(ticket.seq,) for ticket in tickets]
