import math
import random

import pytest

from workerd.core.activity import BUCKETS, Activity, Totals, activity_between, quantile
from workerd.master.monitoring.metrics import Histogram


def histogram_of(values):
    histogram = Histogram()
    histogram.observe(list(values))
    return histogram


def counts(*values):
    return dict(histogram_of(values).counts)


def test_activity_counts_only_what_happened_between_the_readings():
    earlier = Totals(10, 100, 7, counts(1, 1, 1), counts(60))
    later = Totals(12, 108, 9, counts(1, 1, 1, 10.5), counts(60))
    near = pytest.approx(10.5, rel=0.05)
    assert activity_between(earlier, later) == Activity(4, 1, near, near, None, None)


@pytest.mark.parametrize("share", [0.5, 0.99])
def test_quantile_is_within_five_percent_from_microseconds_to_weeks(share):
    chance = random.Random(1)
    for _ in range(500):
        scale = 10 ** chance.uniform(-5, 6)
        values = sorted(scale * chance.uniform(1, 2) for _ in range(chance.randrange(1, 50)))
        true = values[math.ceil(share * len(values)) - 1]
        assert quantile(counts(*values), share) == pytest.approx(true, rel=0.05)


def test_prometheus_gets_exact_counts_up_to_its_own_bounds():
    values = [0, 1e9, *BUCKETS, *(math.nextafter(bound, math.inf) for bound in BUCKETS)]
    expected = [sum(value <= bound for value in values) for bound in (*BUCKETS, math.inf)]
    assert histogram_of(values).cumulative() == expected
