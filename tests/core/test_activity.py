import random
from bisect import bisect_left

from workerd.core.activity import Activity, Totals, activity_between, quantile

BOUNDS = (1.0, 2.0, 5.0, 10.0)


def test_activity_counts_only_what_happened_between_the_readings():
    earlier = Totals(10, 100, 7, BOUNDS, [107, 0, 0, 0, 0], [0, 0, 0, 107, 0])
    later = Totals(12, 108, 9, BOUNDS, [107, 10, 0, 0, 0], [0, 0, 0, 107, 10])
    assert activity_between(earlier, later) == Activity(4, 1, 1.5, 1.99, 10, 10)
    assert quantile(BOUNDS, [0] * 5, 0.5) is None


def test_quantile_lies_in_the_bucket_of_the_true_one():
    chance = random.Random(1)
    for _ in range(200):
        values = sorted(chance.uniform(0, 10) for _ in range(chance.randrange(1, 50, 2)))
        buckets = [bisect_left(BOUNDS, value) for value in values]
        counts = [buckets.count(index) for index in range(5)]
        assert bisect_left(BOUNDS, quantile(BOUNDS, counts, 0.5)) == buckets[len(values) // 2]
