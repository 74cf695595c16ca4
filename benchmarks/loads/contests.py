"""The loads of `benchmarks.limits`, in forms that the peers can run too."""

import bisect
import itertools
import math
import queue
import socket
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.loads.figure import Figure, number
from benchmarks.loads.ledger import most_in_a_second, worst_overtaking
from benchmarks.loads.neighbours import receiver
from benchmarks.loads.trial import WINDOW, job, trial
from benchmarks.peers.rig import Runner

FLOOD, WATCHED = -1, -2  # the numbers of jobs that need not be told apart


class Result(NamedTuple):
    merit: float  # the more, the better
    text: str


def _pace(per_second: float, remark: str = "") -> Result:
    return Result(per_second, f"{number(per_second)}/s{remark}")


def _delay(seconds: float) -> Result:
    return Result(-seconds, Figure("", seconds * 1000, " ms").result())


def _beside_flood(runner: Runner, limit: dict, count: int) -> tuple[float, int]:
    backlog = [job(WATCHED, queue="limited")] * count + [job(FLOOD)] * runner.jobs
    with trial(runner, backlog, limits={"limited": limit}) as running:
        began = running.run_for(WINDOW + 1)
        times = running.times(WATCHED)
    ended = min(began + WINDOW + 1, times[-1] if len(times) >= count else math.inf)
    return bisect.bisect_right(times, ended) / (ended - began), most_in_a_second(times)


def rate(per_second: int, runner: Runner) -> Result:
    reached, most = _beside_flood(runner, {"rate": f"{per_second}/s"}, per_second * (WINDOW + 3))
    error = abs(reached - per_second) + max(0, most - per_second - 1)
    return Result(-error, f"{number(reached)}/s, and {most:,} in one second")


def one_slot(runner: Runner) -> Result:
    return _pace(_beside_flood(runner, {"slots": 1}, runner.jobs // 2)[0])


def _later_wait(runner: Runner, backlog: list[dict], fields: dict, limits=None) -> Result:
    later = [job(n, **fields) for n in range(9)]
    with trial(runner, backlog, later, limits) as running:
        running.run_for(0.3)
        sent = running.send(len(later), 0.11)
        time.sleep(1)
        starts = dict(running.starts())
    return _delay(statistics.median(starts.get(n, math.inf) - at for n, at in enumerate(sent)))


def urgent(runner: Runner) -> Result:
    return _later_wait(runner, [job(FLOOD)] * runner.jobs, {"queue": "urgent", "priority": 100})


def tenant_turns(runner: Runner) -> Result:
    backlog = [job(FLOOD, 0.05, tenant="large")] * min(runner.jobs, 100_000)
    limits = {"default": {"per_tenant": {"slots": 2}}}
    return _later_wait(runner, backlog, {"tenant": "small"}, limits)


def worker_time(runner: Runner, workers: int = 4, seconds: int = 4) -> Result:
    slow, fast = job(FLOOD, 1, queue="slow"), job(WATCHED, 0.001, queue="fast")
    with trial(runner, [slow] * 200 + [fast] * 10_000, workers=workers) as running:
        began = running.run_for(seconds)
        started = bisect.bisect_left(running.times(WATCHED), began + seconds)
    share = 100 * started * 0.001 / (workers * seconds)
    return Result(share, f"{number(share)}%")


def order(runner: Runner, count: int = 2000) -> Result:
    backlog = [job(n, int(n % 200 == 199), priority=int(n < count / 2)) for n in range(count)]
    with trial(runner, backlog, workers=4) as running:
        running.launch()
        running.wait_for(count)
        return _delay(worst_overtaking([at for _, at in sorted(running.starts())]))


def expiry(runner: Runner, count: int = 1000) -> Result:
    ends = time.monotonic() + 12
    with trial(runner, [job(WATCHED, 0.006, expires_at=time.time() + 12)] * count) as running:
        assert time.monotonic() < ends - 2.5, "submitting took too long; is the machine busy?"
        time.sleep(ends - 2.5 - time.monotonic())
        running.launch()
        time.sleep(ends + 1 - time.monotonic())
        times = running.times(WATCHED)
    assert len(times) < count, "every job started before it expired"
    late = sum(at > ends for at in times)
    return Result(-late, str(late))


def callback(runner: Runner) -> Result:
    with socket.create_server(("127.0.0.1", 0), backlog=2000) as silent, receiver() as (url, calls):
        hanging = job(FLOOD, callback=f"http://127.0.0.1:{silent.getsockname()[1]}/")
        with trial(runner, [hanging] * 1000, [job(WATCHED, callback=url)]) as running:
            running.run_for(2)
            sent = time.time()
            running.send(1)
            try:
                return _delay(calls.get(timeout=5) - sent)
            except queue.Empty:
                return _delay(math.inf)


def unique(runner: Runner, count: int = 150) -> Result:
    """A run is needless if nothing was submitted since the run ahead of it started."""
    later = [job(WATCHED, queue="keyed", unique="key", priority=1)] * count
    with trial(runner, [job(FLOOD, 0.001)] * 10_000, later) as running:
        running.run_for(0.3)
        sent = running.send(count, 0.01)
        time.sleep(1.5)
        runs = running.times(WATCHED)
    seen = [bisect.bisect_left(sent, at) for at in runs]
    needless = sum(ahead == then for ahead, then in itertools.pairwise(seen))
    missed = "" if seen and seen[-1] == count else ", and none after the last submission"
    return Result(-needless, f"{needless} of {len(runs)} runs{missed}")


def many_workers(workers: int, runner: Runner, seconds: float = 0.05) -> Result:
    """A runner with threads has them in two processes."""
    ideal, processes = workers / seconds, workers
    if "threads" in runner.options:
        processes = 2
        runner = runner._replace(options=runner.options | {"threads": workers // processes})
    backlog = [job(WATCHED, seconds)] * int(ideal * 6)
    with trial(runner, backlog, workers=processes) as running:
        running.run_for(6)
        share = most_in_a_second(running.times(WATCHED)) / ideal
    return Result(share, number(share))


class Pace(NamedTuple):
    """Instant jobs with a rule, from the first start on."""

    make: Callable[[int], dict]
    limits: dict | None = None
    most: int = 60_000
    is_ordered: bool = False

    def __call__(self, runner: Runner) -> Result:
        backlog = [self.make(n) for n in range(min(runner.jobs, self.most))]
        with trial(runner, backlog, limits={"default": self.limits or {}}) as running:
            began = running.run_for(WINDOW)
            starts = [(n, at) for n, at in running.starts() if at < began + WINDOW]
        seconds = starts[-1][1] - began if len(starts) >= len(backlog) else WINDOW
        in_order = starts == sorted(starts) or not self.is_ordered
        return _pace(len(starts) / seconds, "" if in_order else ", out of order")


def link(n: int) -> dict:
    return job(n, id=f"link{n}", after=f"link{n - 1}" if n else None)
