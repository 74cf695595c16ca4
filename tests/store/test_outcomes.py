from contextlib import closing

import pytest

from tests.store.demand import workers_for
from workerd.core.attempt import Ending, Outcome
from workerd.core.catalog import Catalog, Queue, Task
from workerd.core.job import Job, Notes, State
from workerd.store.db.sqlite import Sqlite
from workerd.store.jobs.accept import accept
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.claim import Claimer
from workerd.store.jobs.outcomes import record_outcomes, release
from workerd.store.jobs.timers import due_timers, fire_timers
from workerd.store.jobs.transaction import Transaction


@pytest.fixture
def begin(tmp_path):
    """Makes transactions on one store, for a catalog with the task `t`."""
    with closing(Sqlite(str(tmp_path / "jobs.db"), write=True)) as db, db.writing() as now:

        def transaction(host_id="home", later=0, **limits):
            catalog = Catalog(tasks={"t": Task(call="m:f")}, queues={"default": Queue(**limits)})
            return Transaction(db, catalog, now + later, host_id)

        yield transaction


def test_success_is_seen_by_the_rest_of_a_transaction_that_had_loaded_the_job(begin):
    tx = begin()
    accept(tx, [Job("first", "t", "default", 0, "test", "null")])
    tx.by_id(["first"])
    [ticket] = Claimer().claim(tx, workers_for(tx.catalog, 1)).tickets
    record_outcomes(tx, [Outcome(ticket, Ending.SUCCEEDED, 0, 0, pid=1)])
    settle(tx)
    dependent = Job("second", "t", "default", 0, "test", "null", Notes(after=["first"]))
    accept(tx, [dependent])
    assert dependent.state == State.QUEUED


def test_jobs_that_come_back_in_any_order_are_claimed_again_in_their_own(begin):
    ids = list("abcdefghi")
    tx = begin()
    for together in (ids[:4], ids[4:]):
        tx.now += 1
        accept(tx, [Job(id, "t", "default", 0, "test", "null") for id in together])
    tickets = Claimer().claim(tx, workers_for(tx.catalog, 6)).tickets
    for of_one_worker in (tickets[::2], tickets[1::2]):
        release(tx, of_one_worker)
        tx.flush()
    assert [ticket.id for ticket in Claimer().claim(tx, workers_for(tx.catalog, 99)).tickets] == ids


def test_a_repeat_gets_a_reply_to_a_job_that_a_worker_already_has(begin):
    first = begin()
    accept(first, [Job("a", "t", "default", 0, "test", "null")])
    [ticket] = Claimer().claim(first, workers_for(first.catalog, 1)).tickets
    assert not accept(first, [Job("a", "t", "default", 0, "test", "null", Notes(reply=True))])
    first.close()
    second = begin()
    record_outcomes(second, [Outcome(ticket, Ending.SUCCEEDED, 0, 1, pid=1)])
    settle(second)
    second.close()
    assert (second.owed, second.host.recalled) == ({"home"}, set())


def test_a_host_that_meets_an_expiry_recalls_the_job_from_the_host_that_holds_it(begin):
    holder = begin("holder")
    accept(holder, [Job("a", "t", "default", 0, "test", "null", Notes(expires_at=holder.now + 1))])
    [ticket] = Claimer().claim(holder, workers_for(holder.catalog, 1)).tickets
    holder.close()
    other = begin("other", later=2)
    fire_timers(other, due_timers(other))
    other.close()
    holder = begin("holder", later=2)
    assert holder.host.recalled == {ticket.seq}
    release(holder, [ticket])
    assert holder.by_id(["a"])["a"].state == State.EXPIRED


@pytest.mark.parametrize(
    ("start", "merged_into"),
    [(4, ["a", "a", "a"]), (1.5, ["a", None, "c"]), (0.5, [None, "b", "b"])],
)
def test_unique_merges_into_a_held_job_only_what_came_before_its_start(begin, start, merged_into):
    def submit(id, later):
        tx = begin(later=later)
        assert not accept(tx, [Job(id, "t", "default", 0, "test", "null", unique_key="key")])
        return tx

    tx = submit("a", 0)
    [ticket] = Claimer().claim(tx, workers_for(tx.catalog, 1)).tickets
    tx.close()
    for later, id in enumerate("bcd", 1):
        submit(id, later).close()
    tx = begin(later=5)
    started = ticket.due_at + start - tx.clock_offset
    record_outcomes(tx, [Outcome(ticket, Ending.SUCCEEDED, started, started, pid=1)])
    settle(tx)
    tx.close()
    jobs = begin().by_id("bcd")
    assert [jobs[id].notes.merged_into for id in "bcd"] == merged_into
    states = {"a": State.SUCCEEDED, None: State.QUEUED}
    assert [jobs[id].state for id in "bcd"] == [states.get(id, "waiting") for id in merged_into]
    newest = submit("e", 6).by_id("e")["e"]
    assert (newest.notes and newest.notes.merged_into) == (None if start == 4 else merged_into[-1])
