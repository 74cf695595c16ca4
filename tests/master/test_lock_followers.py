"""Short jobs with one lock are lined up on a worker, which must not show in their order."""

import pytest


def steps(count, odd_one, odd):
    codes = [f"mark({number})" for number in range(count)]
    codes[odd_one] += f"\nif workerd.current_job().attempt == 1: {odd}"
    return [{"task": "step", "args": code, "lock": "one"} for code in codes]


@pytest.mark.parametrize(
    ("odd", "runs"),
    [("raise OSError", 2), ("os._exit(1)", 2), ("time.sleep(0.3)", 1)],
    ids=["fails", "crashes", "lingers"],
)
def test_the_next_waits_for_one_that(site, odd, runs):
    step = {"call": "tasks:evaluate", "retries": 1, "backoff": 0.2}
    site.start(tasks={"step": step}, workers=3)
    site.drop(steps(600, 400, odd))
    site.wait_for_count(600)
    expected = [*range(400), *[400] * runs, *range(401, 600)]
    assert list(map(int, site.lines())) == expected


def test_their_order_outlasts_the_replacement_of_workers(site):
    site.start(pool={"size": 3, "max_jobs": 70})
    site.drop([{"task": "mark", "args": number, "lock": "one"} for number in range(500)])
    site.wait_for_count(500)
    assert list(map(int, site.lines())) == list(range(500))
