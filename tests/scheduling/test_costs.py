from random import Random

from workerd.scheduling.costs import Costs
from workerd.scheduling.demand import HORIZON, LINE

KIND = ("task", "default")


def test_an_estimate_stays_within_what_attempts_took():
    random, costs = Random(1), Costs()
    for _ in range(500):
        durations = [random.uniform(0.001, 0.004) for _ in range(random.randint(1, 50))]
        costs.learn(KIND, durations, all_succeeded=True)
        assert 0.001 < costs.by_kind[KIND] < 0.0041


def test_a_task_that_had_a_long_job_is_not_lined_up_for_a_while():
    costs = Costs()
    costs.learn(KIND, [1.0], all_succeeded=True)
    costs.learn(KIND, [0.0] * 900, all_succeeded=True)
    assert costs.by_kind[KIND] == LINE
    costs.learn(KIND, [0.0] * 200, all_succeeded=True)
    assert costs.by_kind[KIND] < LINE / 100


def test_a_new_task_counts_as_long_until_many_new_ones_have_been_short():
    costs = Costs()
    costs.learn(KIND, [0.0] * 5000, all_succeeded=True)
    assert costs.of_new_kind > HORIZON / 2
    for number in range(100):
        costs.learn((f"task{number}", "default"), [0.0], all_succeeded=True)
    assert costs.of_new_kind < LINE / 100
