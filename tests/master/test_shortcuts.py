"""Each shortcut saves work that can be counted. `tests/switches.py` switches them off."""

import os
from collections import Counter
from unittest import mock

import pytest

from tests import switches
from tests.rig import Site
from workerd.master.channel import Channel
from workerd.master.pools.outbox import Outbox
from workerd.master.writer.wakeups import Cause, Wakeups

JOBS = 3000


def work_for(site, jobs):
    """How often the daemon did each thing for these jobs."""
    site.start(prefix=switches.prefix(f"counted:{site.folder / 'counts'}"))
    site.drop(jobs)
    site.wait_for_count(len(jobs))
    site.stop()
    return Counter(site.lines("counts"))


@pytest.fixture(scope="module")
def flood(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("flood"))
    try:
        return work_for(site, [{"task": "echo", "args": n} for n in range(JOBS)])
    finally:
        site.close()


def test_short_jobs_share_a_message_to_their_worker(flood):
    assert 0 < flood["message"] < JOBS / 2


def test_a_worker_with_many_short_jobs_does_not_wake_the_master_for_each(flood):
    assert flood["wake-up by a busy worker"] <= flood["message"] / 4


def test_short_jobs_are_not_stored_as_running(flood):
    assert flood["running"] < JOBS / 2


def test_plain_jobs_succeed_without_being_loaded(flood):
    assert flood["load"] < JOBS / 2


def test_jobs_that_are_queued_together_share_an_entry_in_the_ready_queue(flood):
    assert 0 < flood["entry"] < JOBS / 2


def test_jobs_that_are_dropped_together_share_an_insert(flood):
    assert 0 < flood["insert"] < JOBS / 10


def test_plain_jobs_are_queued_without_passing_the_gates_one_by_one(flood):
    assert flood["move"] < JOBS / 2


def test_a_large_insert_leaves_out_the_columns_that_no_job_uses(site):
    work = work_for(site, [{"task": "echo", "lock": n} for n in range(500)])
    assert work["insert"]
    assert not work["empty column"]


def test_jobs_that_take_their_tasks_usual_time_are_not_all_stored_as_running(site):
    work = work_for(site, [{"task": "sleep", "args": 0.035}] * 40)
    assert 0 < work["running"] < 30


def test_outcomes_that_nobody_waits_for_share_a_commit():
    channel = Channel()
    outbox = Outbox(channel)
    wakeups = Wakeups(channel, None)
    outcome = mock.Mock(ticket=mock.Mock(notes=None, lock_turn=None))
    with mock.patch("workerd.master.pools.outbox.time") as clock:
        clock.monotonic.return_value = 100.0
        for _ in range(3):
            outbox.add_outcomes([outcome])
            due = outbox.post(None)
            assert not wakeups.wait(0)
        clock.monotonic.return_value = due
        outbox.post(None)
    assert wakeups.wait(0) == [Cause.BELL]
    assert len(channel.take().outcomes) == 3
    os.close(channel.bell)
    os.close(channel.step_bell)


def test_steps_of_a_workflow_need_no_whole_transaction(site):
    code = "import workerd\nfor _ in range(500): workerd.current_job().step('zero', int)"
    assert work_for(site, [{"task": "evaluate", "args": code}])["whole transaction"] < 250
