"""What every outage must look like, whatever its cause."""

import time

from tests.rig import moment, until
from tests.torture import gauges, ledger


def wait_for_health(site, part, healthy):
    until(lambda: site.metric("workerd_healthy", part=part) == healthy, what=f"{part}: {healthy}")
    until(lambda: site.get("/healthz")[0] == (200 if healthy else 503), what="/healthz")


def assert_no_spinning(site):
    before, began = gauges.cpu_seconds(site.process.pid), time.time()
    time.sleep(1)  # a span to measure over
    assert gauges.cpu_seconds(site.process.pid) - before < 0.3
    # By their own times, since earlier lines may reach the file late.
    assert sum(moment(line.split()[0]) > began for line in site.log().splitlines()) < 3


def ride_out(site, outage):
    """A job ends and files come while the store cannot be written. All runs once, unaided."""
    wait = "while not os.path.exists('gate'): time.sleep(0.005)"
    site.submit("evaluate", f"mark('held')\n{wait}\nresult = 'more than fits in a gap' * 50_000")
    until(lambda: site.counts()["running"])
    names = [f"m{number}" for number in range(20)]
    with outage:
        site.release()
        wait_for_health(site, "store", False)
        for name in names:
            site.drop({"task": "mark", "args": name})
        assert_no_spinning(site)
        assert len(list(site.incoming.iterdir())) == len(names)
    wait_for_health(site, "store", True)
    ledger.drain(site)
    assert sorted(site.lines()) == sorted(["held", *names])
    assert site.counts()["succeeded"] == len(names) + 1
