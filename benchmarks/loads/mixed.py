"""Every rule at once, on one daemon with four workers."""

import itertools
import time

from benchmarks.loads.daemon import FLOOD, Daemon, daemon, job, jobs
from benchmarks.loads.figure import Figure
from benchmarks.loads.ledger import Ledger, most_in_a_second
from benchmarks.loads.neighbours import callback_wait, receiver

SECONDS = 5
RATE = 100
QUEUES = {
    "rated": {"rate": f"{RATE}/s"},
    "single": {"slots": 1},
    "slow": {"slots": 1},
    "tenants": {"per_tenant": {"slots": 1}},
    **{name: {} for name in ("locked", "chained", "expiring", "keyed", "urgent")},
}


def _backlog() -> list[dict]:
    chain = jobs("chained", 2000, queue="chained")
    for n, link in enumerate(chain):
        link.update(id=f"link{n}", after=f"link{n - 1}" if n else None)
    return [
        *jobs("rated", RATE * 30, queue="rated"),
        *jobs("slow", 100, 1, queue="slow"),
        *chain,
        *jobs("locked", 30_000, queue="locked", lock="one"),
        *jobs("large", 10_000, 0.001, queue="tenants", tenant="large"),
        *jobs("single", 30_000, queue="single"),
    ]


def _store_backlog(running: Daemon) -> None:
    """Its queues are paused meanwhile, so that all of them start together."""
    backlog = _backlog()
    for name in QUEUES:
        running.site.ask("pause", queue=name, paused=True)
    running.drop([*backlog, job("last")])
    running.ledger.wait("last", 60)
    for name in QUEUES:
        running.site.ask("pause", queue=name, paused=False)


def _flood() -> list[dict]:
    return [job(f"flood{n}", task="noted" if n % 100 else "noted_once") for n in range(FLOOD)]


def _probe(running: Daemon, until: float) -> dict[str, float]:
    """Drop jobs that should not have to wait. Returns when, by name."""
    dropped = {}
    for n in itertools.count():
        if time.time() >= until:
            break
        urgent = job(f"urgent{n}", queue="urgent", priority=100)
        small = job(f"small{n}", queue="tenants", tenant="small")
        keyed = job("keyed", queue="keyed", unique="key")
        dropped[f"urgent{n}"] = running.drop([urgent])
        dropped[f"small{n}"] = running.drop([small])
        running.drop([keyed])
        time.sleep(0.1)
    return dropped


def _out_of_order(ledger: Ledger, prefix: str) -> int:
    return sum(name != f"{prefix}{n}" for n, name in enumerate(ledger.starts(prefix)))


def mixed() -> list[Figure]:
    flood = _flood()
    with (
        receiver() as (url, calls),
        daemon(workers=4, queues=QUEUES, outbound={"allow": ["127.0.0.1"]}) as running,
    ):
        _store_backlog(running)
        ledger, expires_at = running.ledger, time.time() + 3
        running.drop(jobs("expiring", 5000, 0.001, queue="expiring", expires_at=expires_at))
        running.drop(flood)
        began = ledger.wait("flood", 30)
        dropped = _probe(running, began + SECONDS)
        called_back = callback_wait(running, url, calls, queue="urgent")
        time.sleep(0.5)
        running.halt()

        def pace(prefix: str) -> float:
            return len(ledger.times(prefix, began, began + SECONDS)) / SECONDS

        def longest_wait(prefix: str) -> float:
            starts = ledger.starts(prefix)
            names = [name for name in dropped if name.startswith(prefix)]
            return max(starts.get(name, float("inf")) - dropped[name] for name in names)

        disorder = _out_of_order(ledger, "locked") + _out_of_order(ledger, "chained")
        most = most_in_a_second(ledger.times("rated"))
        late = len(ledger.times("expiring", since=expires_at))
        return [
            Figure("All rules at once: starts in all", pace(""), "/s"),
            Figure(f"... with `rate: {RATE}/s`", pace("rated"), "/s", at_least=0.95 * RATE),
            Figure("... the most of those in any second", most, at_most=RATE + 1),
            Figure("... with `slots: 1`", pace("single"), "/s"),
            Figure("... with one `lock`", pace("locked"), "/s"),
            Figure("... in a chain of `after`", pace("chained"), "/s"),
            Figure("... out of order, in the lock and the chain", disorder, at_most=0),
            Figure("... after `expires_at`", late, at_most=0),
            Figure("... an urgent job's longest wait", longest_wait("urgent"), " s", at_most=0.25),
            Figure("... a small tenant's longest wait", longest_wait("small"), " s", at_most=0.25),
            Figure("... a callback's wait", called_back, " s", at_most=1),
        ]
