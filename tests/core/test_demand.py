from random import Random

import pytest

from workerd.core.demand import RATE_SLACK, after_starts, starts_allowed


def greedy(rate, moments):
    """The starts of a queue that always has jobs and is looked at at these moments."""
    next_start, starts = 0.0, []
    for now in moments:
        if count := starts_allowed(next_start, now, rate):
            next_start = after_starts(next_start, now, rate, count)
            starts += [now] * count
    return starts


def test_no_span_of_time_has_more_starts_than_the_rate_allows():
    for seed in range(100):
        random = Random(seed)
        rate, now, moments = 10 ** random.uniform(-2, 3), 1.8e9, []
        for _ in range(100):
            now += random.choice([0, 0.1, 1, 20]) * random.random() / rate
            moments.append(now)
        starts = greedy(rate, moments)
        for first, began in enumerate(starts):
            for count, at in enumerate(starts[first:]):
                assert count <= (at - began + RATE_SLACK) * rate + 0.01, seed


@pytest.mark.parametrize("rate", [2, 100, 5000])
def test_a_queue_that_is_looked_at_a_little_late_still_gets_its_rate(rate):
    starts = greedy(rate, [1.8e9 + step * 0.003 for step in range(3333)])
    assert len(starts) == pytest.approx(10 * rate, rel=0.01)


def test_a_clock_that_goes_back_does_not_stall_a_queue():
    assert greedy(1, [5000, 1000, 1000.5, 1001]) == [5000, 1000, 1001]
