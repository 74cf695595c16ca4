import math
from bisect import bisect_left
from itertools import pairwise
from random import Random

import pytest

from workerd.scheduling.rates import LOOKAHEAD, StartWindow, first_start, starts_allowed


def handed_out(rate, moments):
    """The times that a queue gives its jobs, if it always has some and is claimed at `moments`."""
    next_start, times = 0.0, []
    for now in moments:
        first = first_start(next_start, now, rate)
        if count := starts_allowed(first, now, rate, unsent=0):
            times += [first + n / rate for n in range(count)]
            next_start = first + count / rate
            assert times[-1] <= now + LOOKAHEAD + 1e-6
    return times


def test_times_are_never_closer_than_the_rate_allows():
    for seed in range(100):
        random = Random(seed)
        rate, now, moments = 10 ** random.uniform(-2, 3), 1.8e9, []
        for _ in range(100):
            now += random.choice([0, 0.1, 1, 20]) * random.random() / rate
            moments.append(now)
        gaps = [later - first for first, later in pairwise(handed_out(rate, moments))]
        assert min(gaps) > 0.999 / rate, seed


@pytest.mark.parametrize("rate", [2, 100, 5000])
def test_a_queue_whose_claims_come_a_tenth_of_a_second_apart_still_gets_its_rate(rate):
    times = handed_out(rate, [1.8e9 + step / 10 for step in range(1000)])
    assert len(times) == pytest.approx(100 * rate, rel=0.01)


def test_a_clock_that_goes_back_does_not_stall_a_queue():
    assert handed_out(1, [5000, 1000, 1000.5, 1001]) == [5000, 1000, 1001]


def test_a_host_whose_jobs_still_wait_is_given_no_more():
    assert starts_allowed(0, 0, 100, unsent=0) > starts_allowed(0, 0, 100, unsent=20) > 0
    assert starts_allowed(0, 0, 100, unsent=100) == 0


def test_no_second_has_more_real_starts_than_the_rate_however_late_each_is():
    for seed in range(30):
        random = Random(seed)
        rate, window, pending, starts = random.choice([0.5, 1.5, 7, 60]), StartWindow(), {}, []
        for seq in range(3000):
            now = seq / 100
            for each in [each for each, (_, heard) in pending.items() if heard <= now]:
                start, _ = pending.pop(each)
                if random.random() < 0.1:
                    window.taken_back(each)
                else:
                    window.started(each, now)
                    starts.append(start)
            if window.room(now, rate) > 0:
                window.sent(seq)
                start = now + random.choice([0, 0, 0, 0.02, 0.9]) * random.random()
                pending[seq] = (start, start + random.random() / 50)
        starts.sort()
        most = max(bisect_left(starts, at + 1) - index for index, at in enumerate(starts))
        assert most <= math.ceil(rate) and len(starts) > 15 * rate, seed
