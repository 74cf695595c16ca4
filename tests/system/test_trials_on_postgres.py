"""The short forms of the trials that also run on PostgreSQL."""

import math

from tests.torture import kills, mixed


def test_one_kill_of_each_kind_under_mixed_load_loses_nothing(hosts):
    assert kills.run(hosts("a"), len(kills.VICTIMS), seed=1)["jobs"] > 0


def test_every_job_of_a_random_mix_of_all_features_ends_as_it_may(hosts):
    figures = mixed.run(hosts("a"), 120, seed=2, scale=0.02, longest_wait=math.inf)
    assert figures["ends_checked"]["succeeded"] > 0
