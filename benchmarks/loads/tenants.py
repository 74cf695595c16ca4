"""Whether tenants take turns, and what they cost."""

import time
from pathlib import Path

from benchmarks.loads.costs import plain_rate
from benchmarks.loads.daemon import Daemon, daemon, job, jobs
from benchmarks.loads.figure import Figure

BACKLOG = 100_000


def _store_backlog(running: Daemon, seconds: float) -> None:
    running.drop(jobs("large", BACKLOG, seconds, tenant="large"))
    running.site.wait_for_count(int(BACKLOG * 0.99), "queued")
    time.sleep(0.2)


def turns(seconds: float = 0.05) -> list[Figure]:
    with daemon() as running:
        _store_backlog(running, seconds)
        waits = [running.wait_of(job(f"small{n}", tenant="small"), 1) for n in range(9)]
    with daemon() as running:
        running.drop(jobs("large", BACKLOG, seconds, tenant="large"))
        running.ledger.wait("large")
        during_intake = running.wait_of(job("small", tenant="small"))
    most = 1.5 * seconds * 1000
    text = "The longest wait behind another tenant's 100,000 jobs of 50 ms"
    return [
        Figure(text, max(waits) * 1000, " ms", at_most=most),
        Figure(
            "... while their file is still being read", during_intake * 1000, " ms", at_most=250
        ),
    ]


def _peak_mib(running: Daemon) -> float:
    status = Path(f"/proc/{running.site.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def many() -> list[Figure]:
    with daemon() as running:
        running.drain_rate(jobs("", BACKLOG), seconds=8)
        plain_peak = _peak_mib(running)
    with daemon() as running:
        rate = running.drain_rate([job(n, tenant=f"t{n}") for n in range(BACKLOG)], seconds=8)
        peak = _peak_mib(running)
    return [
        Figure("100,000 tenants, over plain jobs", rate / plain_rate(), at_least=0.5),
        Figure("... the master's peak memory", peak, " MiB"),
        Figure("... and with as many plain jobs", plain_peak, " MiB"),
    ]


def _others_rate(limit: dict, workers: int, backlog_seconds: float | None = None) -> float:
    with daemon(workers=workers, queues={"default": {"per_tenant": limit}}) as running:
        if backlog_seconds is not None:
            _store_backlog(running, backlog_seconds)
        return running.drain_rate([job(n, tenant=f"t{n}") for n in range(30_000)], seconds=3)


def at_limit() -> list[Figure]:
    """The tenant that uses up its slot is given a third worker to sleep on."""
    slot = _others_rate({"slots": 1}, 3, backlog_seconds=60) / _others_rate({"slots": 1}, 2)
    rate = _others_rate({"rate": "1/s"}, 2, backlog_seconds=0) / _others_rate({"rate": "1/s"}, 2)
    return [
        Figure("The others' pace beside a tenant at its `slots`, over without", slot, at_least=0.9),
        Figure("... beside one at its `rate`", rate, at_least=0.9),
    ]
