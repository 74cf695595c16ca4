"""What `status`, `show` and `jobs` tell an operator."""

import re

from tests.rig import until

POOLS = {"ml": {"size": {"min": 0, "max": 3}}}
SCORE = {"score": {"call": "tasks:hold", "pool": "ml"}}


def rows(text):
    return [re.split(r"  +", line.strip()) for line in text.splitlines()]


def test_status_lists_each_pool_and_scale_sizes_the_one_that_it_names(site):
    site.start(SCORE, workers=1, pools=POOLS)
    assert ["ml", "ok", "0-3", "0", "0"] in rows(site.cli("status").stdout)
    job = site.wait(site.submit("score"), "running")
    shown = rows(site.cli("status").stdout)
    assert [str(job["pid"]), "busy", "ml", "plain"] in [row[:4] for row in shown]
    assert site.cli("scale", 2, "--pool", "ml").stdout == "the pool ml has 2 workers\n"
    shown = rows(site.cli("top", "--interval", "10ms").stdout)
    assert ["ml", "ok", "2", "2", "1"] in shown and ["default", "ok", "1", "1", "0"] in shown
    assert 'did you mean "ml"' in site.cli("scale", 2, "--pool", "mll", status=2).stderr


def test_totals_are_the_sums_over_pools_and_keep_a_removed_pools_restarts(site):
    site.start({"die": {"call": "tasks:crash", "pool": "ml"}}, workers=1, pools=POOLS)
    site.run("die", 1)
    assert site.metric("workerd_pool_worker_restarts_total", pool="ml", reason="crash") == 1
    assert site.metric("workerd_pool_size", pool="ml") == 3
    until(lambda: site.metric("workerd_workers") == site.metric("workerd_pool_workers") == 2)
    site.configure(workers=1).cli("reload")
    assert site.metric("workerd_worker_restarts_total", reason="crash") == 1
