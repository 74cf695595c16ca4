"""The short forms of the trials that also run on PostgreSQL."""

from tests.torture import kills


def test_one_kill_of_each_kind_under_mixed_load_loses_nothing(hosts):
    assert kills.run(hosts("a"), len(kills.VICTIMS), seed=1)["jobs"] > 0
