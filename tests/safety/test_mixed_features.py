"""No mix of features stops the daemon. `make torture` has the long form, which bounds waits too."""

import math

from tests.torture import mixed


def test_every_job_of_a_random_mix_of_all_features_ends_as_it_may(site):
    figures = mixed.run(site, 120, seed=1, scale=0.02, longest_wait=math.inf)
    assert figures["ends_checked"]["succeeded"] > 0
