from collections import Counter
from random import Random

from workerd.scheduling.turns import MOST_LEAD, Turns


def serve(turns, costs, seconds):
    """One worker takes jobs from queues that always have some. Returns the time that each got."""
    contenders, had = [("", queue) for queue in costs], Counter()
    while had.total() < seconds:
        chosen = min(contenders, key=lambda each: turns.rank(each, 0))
        turns.charge(chosen, costs[chosen[1]])
        turns.settle(contenders)
        had[chosen[1]] += costs[chosen[1]]
    return had


def test_queues_get_equal_time_whatever_their_jobs_take():
    for seed in range(20):
        random = Random(seed)
        costs = {f"q{n}": random.choice([0.05, 0.3, 1, 4]) for n in range(random.randint(2, 5))}
        had = serve(Turns(), costs, 200)
        assert len(had) == len(costs), seed
        assert max(had.values()) - min(had.values()) <= max(costs.values()) + 1e-6, seed


def test_time_that_a_queue_had_alone_is_not_held_against_it():
    turns = Turns()
    serve(turns, {"old": 0.1}, 100)
    assert serve(turns, {"old": 0.1, "new": 0.1}, 1)["old"] >= 0.4


def test_a_queue_pays_only_so_much_for_one_very_long_job():
    turns = Turns()
    turns.charge(("", "slow"), 3600)
    turns.settle([("", "slow"), ("", "quick")])
    assert serve(turns, {"slow": 1, "quick": 1}, MOST_LEAD + 2)["slow"] >= 1


def test_a_queue_with_no_worker_goes_before_one_that_has_one():
    turns = Turns()
    turns.charge(("", "idle"), 4)
    assert turns.rank(("", "idle"), 0.5) < turns.rank(("", "busy"), 1.0)


def test_a_queue_with_a_job_now_and_then_does_not_wait_for_a_turn_of_every_backlog():
    turns = Turns()
    sparse, busy, *others = [("", f"q{number}") for number in range(1000)]
    turns.charge(sparse, 0.001)
    turns.charge(busy, 0.001)
    turns.settle([busy, *others])
    turns.settle([sparse, busy, *others])  # its next job has come, but there was no room
    assert min([*others, busy, sparse], key=lambda each: turns.rank(each, 0)) == sparse
    turns.charge(sparse, 1)
    turns.settle([busy, *others])
    assert turns.rank(sparse, 0) > turns.rank(busy, 0)
