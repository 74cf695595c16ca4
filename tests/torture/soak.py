"""Many jobs, with workers replaced and code reloaded all the while: nothing may grow."""

import statistics
import time

from tests.rig import until
from tests.torture import gauges

ROUNDS = 100


def succeeded(site):
    return round(site.metric("workerd_attempts_total", outcome="succeeded"))


def run(site, count, seed, rounds=ROUNDS):
    """A round is a share of the jobs, about ten replaced workers and one reload."""
    share = count // rounds
    site.start(
        pool={"max_jobs": share // 11},
        retention={"succeeded": "2s", "failed": "2s", "replies": "2s", "rejected": "2s"},
        log={"file": "/dev/null"},
    )
    pid, samples = site.process.pid, []
    odd = [{"task": "boom"}, {"task": "crash", "args": 1}, {"task": "none"}]
    for number in range(1, rounds + 1):
        site.drop(b'{"task": "echo", "args": "soak"}\n' * (share - 101))
        for each in range(100):
            site.submit("echo", each, reply=True, lock=str(each % 7))
        site.drop(odd)
        site.ask("reload")

        def round_is_over(goal=number * share):
            time.sleep(0.2)  # a scrape is not free
            return succeeded(site) >= goal

        until(round_is_over, 300)
        series = [line for line in site.get("/metrics")[1].splitlines() if line[0] != "#"]
        samples.append(
            {
                "master_mb": gauges.megabytes(pid),
                "descriptors": gauges.descriptors(pid),
                "metric_series": len(series),
                "store_mb": round(site.metric("workerd_store_bytes") / 2**20, 1),
            }
        )
    figures = {
        "jobs": succeeded(site),
        "workers_replaced": round(site.metric("workerd_worker_restarts_total")),
        "reloads": rounds,
    }
    site.stop()
    assert figures["jobs"] == rounds * share
    fifth = rounds // 5
    for name in samples[0]:
        early, late = (
            statistics.median(each[name] for each in part)
            for part in (samples[fifth : 2 * fifth], samples[-fifth:])
        )
        figures[name] = {"second_fifth": early, "last_fifth": late}
    assert not any(_grew(name, **figures[name]) for name in samples[0]), figures
    return figures


def _grew(name, second_fifth, last_fifth):
    # The store holds the last two seconds of jobs, so its size follows the machine's speed.
    slack = {"master_mb": 10, "descriptors": 10, "store_mb": second_fifth + 5}.get(name, 0)
    return last_fifth > second_fifth + slack
