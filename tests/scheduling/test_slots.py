import math
from random import Random

from workerd.scheduling.slots import room_in_slots, slots_in_use, slots_to_grant


def test_hosts_never_use_more_slots_than_there_are_and_none_is_left_without_one():
    for seed in range(200):
        random = Random(seed)
        slots, held, granted = random.randint(1, 6), [0, 0, 0], [0, 0, 0]
        for _ in range(100):
            host = random.randrange(3)
            held[host] -= random.randint(0, held[host])
            before = slots_in_use(held[host], granted[host])
            free = slots - sum(map(slots_in_use, held, granted)) + before
            held[host] += random.randint(0, 50) if free else 0
            granted[host] = slots_to_grant(free, held[host], random.randint(1, 4), before)
            assert sum(map(slots_in_use, held, granted)) <= slots, seed
            assert granted[host] >= max(before, min(held[host], 1)), seed


def test_a_host_of_the_released_version_uses_a_slot_for_each_job():
    assert slots_in_use(3, None) == 3


def test_jobs_for_different_workers_never_share_a_slot():
    for seed in range(200):
        random = Random(seed)
        slots, weights = random.randint(1, 4), {}
        for _ in range(60):
            route, weight = random.choice("abc"), random.choice([1.0, 0.3, 0.001])
            if weight <= room_in_slots(slots, weights, route):
                weights[route] = weights.get(route, 0) + weight
        assert 1 <= sum(math.ceil(each - 1e-6) for each in weights.values()) <= slots, seed
