"""Whether a rule still holds beside a flood, or beside slow jobs."""

import contextlib
import http.server
import itertools
import json
import math
import queue
import signal
import socket
import threading
import time

from benchmarks.loads.daemon import WINDOW, Daemon, daemon, job, jobs
from benchmarks.loads.figure import Figure
from benchmarks.loads.ledger import most_in_a_second, worst_overtaking
from tests.rig import moment, until


def _starts_beside_flood(limit: dict, count: int) -> tuple[float, int]:
    """A limited queue's starts a second, and the most in any one second."""
    with daemon(queues={"limited": limit}) as running:
        running.drop(jobs("limited", count, queue="limited"))
        running.ledger.wait("limited")
        began, ended = running.flood()
        times = running.ledger.times("limited")
    if len(times) == count:
        ended = min(ended, times[-1])
    during = [at for at in times if began <= at < ended]
    return len(during) / (ended - began), most_in_a_second(times)


def rate(per_second: int) -> list[Figure]:
    reached, most = _starts_beside_flood({"rate": f"{per_second}/s"}, per_second * 20)
    return [
        Figure(f"`rate: {per_second}/s`, beside a flood", reached, "/s", 0.95 * per_second),
        Figure("... the most starts in any second", most, at_most=per_second + 1),
    ]


def one_slot() -> list[Figure]:
    reached, _ = _starts_beside_flood({"slots": 1}, 150_000)
    return [Figure("`slots: 1`, beside a flood", reached, "/s", at_least=2000)]


def _urgent() -> dict:
    return job("urgent", queue="urgent", priority=100)


def behind_file() -> list[Figure]:
    line = json.dumps(job("bulk")) + "\n"
    with daemon(queues={"urgent": {}}) as running:
        running.site.drop(line * (30 * 2**20 // len(line)), "bulk.jsonl")
        time.sleep(0.2)
        waited = running.wait_of(_urgent())
    return [Figure("An urgent job, dropped behind a file of 30 MB", waited, " s", at_most=0.25)]


def behind_files() -> list[Figure]:
    with daemon(queues={"urgent": {}}) as running:
        running.site.process.send_signal(signal.SIGSTOP)
        for n in range(60_000):
            (running.site.incoming / f"bulk-{n}.json").write_text(json.dumps(job("bulk")))
        running.site.process.send_signal(signal.SIGCONT)
        time.sleep(0.2)
        waited = running.wait_of(_urgent())
    return [Figure("An urgent job, dropped behind 60,000 files", waited, " s", at_most=1)]


def behind_queues(count: int = 1000) -> list[Figure]:
    with daemon(queues={"urgent": {}} | {f"q{n}": {} for n in range(count)}) as running:
        running.drop(job("bulk", queue=f"q{n % count}") for n in range(150_000))
        running.ledger.wait("bulk")
        waits = []
        for n in range(10):
            time.sleep(0.1)
            waits.append(running.wait_of(job(f"urgent{n}", queue="urgent")))
    text = "The longest wait of 10 urgent jobs, beside 1,000 queues with backlogs"
    return [Figure(text, max(waits), " s", at_most=1)]


def worker_time(workers: int = 4, seconds: int = 4) -> list[Figure]:
    with daemon(workers=workers, queues={"slow": {}, "fast": {}}) as running:
        running.drop(jobs("slow", 200, 1, queue="slow"))
        time.sleep(0.3)
        running.drop(jobs("fast", 20_000, 0.001, queue="fast"))
        began = running.ledger.wait("fast")
        time.sleep(seconds)
        fast = len(running.ledger.times("fast", began, began + seconds))
    share = 100 * fast * 0.001 / (workers * seconds)
    return [Figure("Worker time for 1 ms jobs, beside a queue of 1 s jobs", share, "%", 35)]


def order(count: int = 3000) -> list[Figure]:
    half = count // 2
    work = [
        job(f"n{n}", 1 if n % 200 == 199 else 0, priority=9 if n < half else 0)
        for n in range(count)
    ]
    with daemon(workers=4) as running:
        running.drain_rate(work[:1000], seconds=20)
        cold = running.ledger.starts("n")
        again = [{**each, "args": [f"m{n}", each["args"][1]]} for n, each in enumerate(work)]
        running.drain_rate(again, seconds=20)
        starts = running.ledger.starts("m")
    times = [starts.get(f"m{n}", math.inf) for n in range(count)]
    first = [cold.get(f"n{n}", math.inf) for n in range(1000)]
    early = max(0, max(times[:half]) - min(times[half:]))
    text = "Order is off by, when one job in 200 takes 1 s"
    return [
        Figure(text, worst_overtaking(times), " s", at_most=0.1),
        Figure("... and priority by", early, " s", at_most=0.1),
        Figure(
            "... and order, until the task has had one", worst_overtaking(first), " s", at_most=0.1
        ),
    ]


def expiry(rounds: int = 4) -> list[Figure]:
    late = 0
    with daemon() as running:
        for n in range(rounds):
            expires_at = time.time() + 0.6
            running.drop(jobs(f"round{n}-", 3000, 0.001, expires_at=expires_at))
            time.sleep(1)
            times = running.ledger.times(f"round{n}-")
            assert times, "no job started before it expired"
            late += sum(at > expires_at for at in times)
    return [Figure("Starts after `expires_at`", late, at_most=0)]


@contextlib.contextmanager
def receiver():
    """A healthy server: its address, and the times at which it was called."""
    calls = queue.Queue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            calls.put(time.time())
            self.send_response_only(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", calls
        server.shutdown()


def callback_wait(running: Daemon, url: str, calls: queue.Queue, **fields) -> float:
    dropped_at = running.drop([job("healthy", callback=url, **fields)])
    try:
        return calls.get(timeout=5) - dropped_at
    except queue.Empty:
        return math.inf


def callback() -> list[Figure]:
    with (
        socket.create_server(("127.0.0.1", 0), backlog=2000) as silent,
        receiver() as (healthy, calls),
        daemon(outbound={"allow": ["127.0.0.1"]}) as running,
    ):
        hanging = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        running.drop(jobs("hanging", 1000, callback=hanging))
        time.sleep(2)
        waited = callback_wait(running, healthy, calls)
    text = "A healthy callback, beside 1,000 to a host that hangs"
    return [Figure(text, waited, " s", at_most=1)]


def unique(count: int = 150) -> list[Figure]:
    """A run is needless if its job was stored before the run ahead of it had started."""
    with daemon(queues={"keyed": {}}) as running:
        running.drop(jobs("flood", 10_000, 0.001))
        running.ledger.wait("flood")
        for n in range(count):
            running.drop([{"task": "noted_by_id", "id": f"u{n}", "queue": "keyed", "unique": "k"}])
            time.sleep(0.01)
        until(lambda: running.site.show(f"u{count - 1}"))
        running.site.wait(f"u{count - 1}")
        starts = running.ledger.starts("u")
        stored = {id: moment(running.site.show(id)["created_at"]) for id in starts}
    needless = sum(stored[later] < starts[ahead] for ahead, later in itertools.pairwise(starts))
    return [
        Figure(f"Needless runs of {count} `unique` jobs, beside a flood", needless, at_most=0),
        Figure("... of all their runs", len(starts)),
    ]


def many_workers(workers: int, must: float, seconds: float = 0.05) -> list[Figure]:
    ideal = workers / seconds
    with daemon(workers=workers) as running:
        until(lambda: len(running.site.workers(state="idle")) >= workers, 60, "the workers")
        began = running.drop(jobs("nap", int(ideal * (WINDOW + 3)), seconds)) + 1.5
        time.sleep(1.5 + WINDOW)
        running.halt()
        reached = len(running.ledger.times("nap", began, began + WINDOW)) / WINDOW
    return [Figure(f"50 ms jobs on {workers} workers, over the ideal", reached / ideal, "", must)]
