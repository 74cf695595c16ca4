"""A running daemon with a ledger, and the jobs and floods that the loads give it."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator

import msgspec

from benchmarks.loads.ledger import Ledger
from benchmarks.workload import scratch_site
from tests.rig import Site
from workerd.store.queries.reader import totals

FLOOD = 250_000  # instant jobs, which last for some seconds
WINDOW = 3  # seconds


def job(name, seconds: float = 0, **fields) -> dict:
    return {"task": "noted", "args": [str(name), seconds], **fields}


def jobs(prefix: str, count: int, seconds: float = 0, **fields) -> list[dict]:
    return [job(f"{prefix}{n}", seconds, **fields) for n in range(count)]


class Daemon:
    def __init__(self, site: Site):
        self.site, self.ledger = site, Ledger(site.folder)
        self._numbers = itertools.count()

    def drop(self, jobs: Iterable[dict]) -> float:
        """Returns the moment at which the finished file was renamed in."""
        name = f"jobs-{next(self._numbers):06}.jsonl"
        draft = self.site.incoming / f".{name}"
        draft.write_bytes(msgspec.json.Encoder().encode_lines(jobs))
        now = time.time()
        draft.rename(self.site.incoming / name)
        return now

    def wait_of(self, one: dict, seconds: float = 10) -> float:
        """Seconds from the drop of one job to its start."""
        dropped_at = self.drop([one])
        return self.ledger.wait(one["args"][0] + " ", seconds) - dropped_at

    def flood(self, **fields) -> tuple[float, float]:
        """Run instant jobs for a few seconds, and halt. Returns when they began and ended."""
        self.drop(jobs("flood", FLOOD, **fields))
        began = self.ledger.wait("flood")
        time.sleep(WINDOW)
        self.halt()
        return began, min(self.ledger.times("flood")[-1], began + WINDOW)

    def drain_rate(self, jobs: list[dict], seconds: float = 4) -> float:
        """Jobs stored as succeeded in a second, from their drop until the last or `seconds`."""
        with self.site.reader() as reader:
            before, done = totals(reader.queues())["succeeded"], 0
            began = self.drop(jobs)
            while done < len(jobs) and time.time() < began + seconds:
                time.sleep(0.02)
                with reader.db.reading():
                    [(stored,)] = reader.db.rows(_SUCCEEDED)
                done = stored - before
            return done / (time.time() - began)

    def halt(self) -> None:
        self.site.kill(everything=True)


_SUCCEEDED = "SELECT coalesce(sum(jobs), 0) FROM counts WHERE state = 'succeeded'"


@contextlib.contextmanager
def daemon(prefix=(), env=None, **settings) -> Iterator[Daemon]:
    with scratch_site(**settings) as site:
        running = Daemon(site.start(prefix=prefix, env=env))
        running.wait_of(job("first"), 60)
        yield running
        refused = [path.read_text() for path in site.rejected.glob("*.reason")]
        assert not refused, refused[0][:500]
