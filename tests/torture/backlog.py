"""Start on a spool in which very many files wait: each is stored once, and all in order."""

import time

from tests.rig import until
from tests.torture import gauges, ledger


def run(site, count, seed):
    site.incoming.mkdir(parents=True)
    for number in range(count):
        with open(f"{site.incoming}/{number}.json", "wb", buffering=0) as file:
            file.write(b'{"task": "echo", "args": %d}' % number)
    began = time.monotonic()
    site.start(log={"level": "warning"})
    idle = gauges.megabytes(site.process.pid)
    site.drop({"task": "echo", "args": count}, f"{count}.json")  # which must not overtake them
    site.wait_for_count(1, seconds=300)
    first = time.monotonic() - began
    site.wait_for_count(count + 1, seconds=1800)
    all_done, peak = time.monotonic() - began, gauges.megabytes(site.process.pid, "VmHWM")
    until(lambda: not any(site.incoming.iterdir()))
    results = ledger.rows(site, "SELECT result FROM jobs ORDER BY seq")
    assert len(results) == count + 1
    assert not [(n, result) for n, (result,) in enumerate(results) if int(result) != n][:5]
    site.stop()
    return {
        "files": count,
        "seconds_to_first_job": round(first, 1),
        "seconds_to_last_job": round(all_done, 1),
        "master_mb_at_start": idle,
        "master_mb_at_peak": peak,
    }
