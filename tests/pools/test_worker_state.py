"""What holds for a worker, whatever events it meets in whatever order."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from workerd.master.pools.worker_state import COUNTED, IN_SERVICE, MOVES, WorkerEvent, WorkerState

histories = st.lists(st.sampled_from(WorkerEvent), max_size=30)


def states_of(events):
    states = [WorkerState.STARTING]
    for event in events:
        if event in MOVES[states[-1]]:
            states.append(MOVES[states[-1]][event])
    return states


@given(histories)
def test_a_worker_that_has_left_its_pool_never_returns(events):
    for before, after in pairwise(states_of(events)):
        assert before in COUNTED or after not in COUNTED


@given(histories)
def test_only_a_worker_in_service_is_in_a_state_twice(events):
    others = [state for state in states_of(events) if state not in IN_SERVICE]
    assert len(others) == len(set(others))


@given(histories)
def test_a_worker_serves_only_once_it_is_ready(events):
    assert WorkerEvent.READY in events or IN_SERVICE.isdisjoint(states_of(events))


@given(histories, histories)
def test_a_terminated_worker_can_only_exit_and_an_exit_is_final(before, after):
    last = states_of([*before, WorkerEvent.TERMINATE, *after])[-1]
    assert last in (WorkerState.TERMINATING, WorkerState.GONE)
    assert states_of([*before, WorkerEvent.EXIT, *after])[-1] is WorkerState.GONE


def test_every_state_can_be_reached_and_every_event_matters():
    reached = [WorkerState.STARTING]
    for state in reached:
        reached += set(MOVES[state].values()).difference(reached)
    assert set(reached) == set(WorkerState)
    assert {event for moves in MOVES.values() for event in moves} == set(WorkerEvent)
