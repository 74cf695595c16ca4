"""Every feature, small and large, on workerd alone: `python -m benchmarks.features [NAME ...]`."""

import fcntl
import json
import multiprocessing
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import work
from benchmarks.peers.procs import pss_mib
from benchmarks.workload import rate, scratch_site, seconds_between, slow_syncs, timed
from tests.rig import tree, until
from workerd.spool.watch import SETTLE

JOBS = 50_000


def plain(count: int = JOBS, **fields) -> list[dict]:
    """Jobs that return their number. Each of `fields` makes a field from that number."""
    return [
        {"task": "noop", "args": n, **{name: make(n) for name, make in fields.items()}}
        for n in range(count)
    ]


def options() -> dict[str, float]:
    pick = random.Random(1).randrange
    queues = {f"q{n}": {} for n in range(100)}
    tasks = {f"t{n}": {"call": "work:noop"} for n in range(1000)}
    return {
        "plain_per_s": rate(plain(), rounds=3),
        "ids_per_s": rate(plain(id=lambda n: f"{pick(1 << 60):x}")),
        "priorities_per_s": rate(plain(priority=lambda n: pick(10)), rounds=3),
        "unique_per_s": rate(plain(unique=str), rounds=3),
        "locks_per_s": rate(plain(lock=str), rounds=3),
        "100_locks_per_s": rate(plain(20_000, lock=lambda n: n % 100)),
        "100_queues_per_s": rate(plain(queue=lambda n: f"q{pick(100)}"), rounds=3, queues=queues),
        "1000_tasks_per_s": rate(plain(task=lambda n: f"t{pick(1000)}"), tasks=tasks),
        "64_workers_per_s": rate(plain(), workers=64),
        "replies_per_s": rate(plain(20_000, reply=lambda n: True)),
        "delayed_per_s": rate(plain(delay=lambda n: 0.01)),
        "printing_per_s": rate([{"task": "chatter"}] * 20_000),
        "retried_per_s": rate([{"task": "again"}] * 5_000),
        "slots_per_s": rate(plain(3_000), queues={"default": {"slots": 2}}),
        "on_crash_fail_per_s": rate([{"task": "once"}] * 3_000),
    }


def payloads() -> dict[str, float]:
    """Each job returns its argument, so the size counts in both directions."""
    sizes = {"1kb": (1 << 10, 20_000), "100kb": (100 << 10, 1_000), "10mb": (10 << 20, 10)}
    return {
        f"{name}_per_s": rate([{"task": "noop", "args": "x" * size}] * count)
        for name, (size, count) in sizes.items()
    }


def _spin_many(rounds: int, count: int) -> None:
    for _ in range(count):
        work.spin(rounds)


def _two_bare_loops(rounds: int, count: int) -> float:
    loops = [multiprocessing.Process(target=_spin_many, args=(rounds, count // 2)) for _ in "ab"]
    began = time.perf_counter()
    for loop in loops:
        loop.start()
    for loop in loops:
        loop.join()
    return time.perf_counter() - began


def _xargs(count: int) -> float:
    began = time.perf_counter()
    subprocess.run(["xargs", "-P2", "-n1", "true"], input=b"x\n" * count, check=True)
    return time.perf_counter() - began


def efficiency() -> dict[str, float]:
    """As a share of the same work done with no job runner at all."""
    began = time.thread_time()
    work.spin(3_000_000)
    per_ms = int(3_000 / (time.thread_time() - began))
    figures = {}
    with scratch_site() as site:
        site.start()
        for ms, count in ((1, 3000), (10, 400)):
            jobs = [{"task": "spin", "args": per_ms * ms}] * count
            # The best of each, since either varies by more than they differ.
            pairs = [(_two_bare_loops(per_ms * ms, count), timed(site, jobs)) for _ in range(5)]
            bare, ours = map(min, zip(*pairs, strict=True))
            figures[f"{ms}ms_jobs_share"] = bare / ours
        mixed = [{"task": "spin", "args": per_ms * 100 * (n % 500 == 0)} for n in range(10_000)]
        figures["mixed_jobs_share"] = _two_bare_loops(per_ms * 100, 20) / timed(site, mixed)
        shares = [_xargs(3000) / timed(site, [{"task": "true"}] * 3000) for _ in range(3)]
        figures["commands_share"] = statistics.median(shares)
    return figures


def workflows() -> dict[str, float]:
    figures = {
        f"multi_{count}_per_s": rate([{"task": "multi", "args": {"noop": [0] * count}}], count + 1)
        for count in (10_000, 100_000)
    }
    chain = plain(2_000, id=str, after=lambda n: str(n - 1) if n else None)
    figures["chain_per_s"] = rate(chain)
    figures["checkpoints_per_s"] = 5_000 * rate([{"task": "steps", "args": 5_000}])
    with scratch_site() as site:
        site.start()
        jobs = [site.run("noop", delay=0.05) for _ in range(30)]
    figures["delay_late_ms"] = 1000 * max(
        seconds_between(j["due_at"], j["started_at"]) for j in jobs
    )
    return figures


def async_jobs() -> dict[str, float]:
    naps = [{"task": "nap", "args": 1}] * 1000
    return {"thousand_naps_s": len(naps) / rate(naps, tasks={"nap": {"concurrency": 500}})}


def files(count: int = 20_000) -> dict[str, float]:
    """One file a job from a live producer, and what the kernel alone charges for such a file."""

    def drop_all(folder: Path) -> float:
        began = time.perf_counter()
        for number in range(count):
            descriptor = os.open(f"{folder}/.draft", os.O_WRONLY | os.O_CREAT)
            os.write(descriptor, b'{"task":"noop"}')
            os.close(descriptor)
            os.rename(f"{folder}/.draft", f"{folder}/{number}.json")
        return time.perf_counter() - began

    with scratch_site() as site:
        site.start()
        began = time.perf_counter()
        drop_all(site.incoming)
        site.wait_for_count(count)
        figures = {"live_producer_per_s": count / (time.perf_counter() - began)}
        site.stop()
        figures["file_drop_us"] = drop_all(site.incoming) / count * 1e6
        began = time.perf_counter()
        for number in range(count):
            name, claimed = f"{site.incoming}/{number}.json", f"{site.rejected}/{number}"
            os.lstat(name)
            descriptor = os.open(name, os.O_RDONLY)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            os.fstat(descriptor)
            os.rename(name, claimed)
            os.lstat(claimed)
            os.read(descriptor, 100)
            os.close(descriptor)
            os.unlink(claimed)
        figures["file_calls_us"] = (time.perf_counter() - began) / count * 1e6
        with open(site.folder / "synced", "wb", buffering=0) as file:
            began = time.perf_counter()
            for _ in range(1000):
                file.write(b"x" * 4096)
                os.fsync(file.fileno())
        return figures | {"fsync_us": (time.perf_counter() - began) * 1000}


def file_backlog(count: int = 300_000) -> dict[str, float]:
    """Ten times the race's backlog."""
    with scratch_site() as site:
        site.start().process.send_signal(signal.SIGSTOP)
        for number in range(count):
            Path(f"{site.incoming}/{number}.json").write_bytes(b'{"task":"noop"}')
        began = time.perf_counter()
        site.process.send_signal(signal.SIGCONT)
        site.wait_for_count(count, seconds=300)
        until(lambda: not any((site.spool / ".claimed").glob("*.json")))
        return {"300000_files_per_s": count / (time.perf_counter() - began)}


def slow_disk() -> dict[str, float]:
    with slow_syncs() as env, scratch_site() as site:
        site.start(env=env)
        return {"slow_sync_per_s": JOBS / statistics.median(timed(site, plain()) for _ in "abc")}


def _memory(site) -> float:
    return pss_mib(tree(site.process.pid))


def _first_job_ms(site) -> float:
    id = site.submit("noop")
    time.sleep(SETTLE)  # a starting daemon takes no file that is younger
    began = time.time()
    site.start()
    site.wait(id)
    with site.reader() as reader, reader.db.reading():
        [(ended,)] = reader.db.rows("SELECT finished_at FROM jobs WHERE id = ?", id)
    return (ended - began) * 1000


def scale(millions: int = 10) -> dict[str, float]:
    """The cost of a job, by the size of the backlog and of the history."""
    figures = {"backlog_10000_per_s": rate(plain(10_000), rounds=3)}
    with scratch_site(queues={"paused": {}}) as site:
        site.start()
        timed(site, plain(100))
        two = _memory(site)
        site.ask("scale", size=8)
        timed(site, plain(100))
        figures["added_worker_mib"] = (_memory(site) - two) / 6
        site.ask("scale", size=2)
        unscraped = pss_mib([site.process.pid])
        site.metric("workerd_workers_target")
        figures["first_scrape_mib"] = pss_mib([site.process.pid]) - unscraped
        million = plain(1_000_000)
        figures["backlog_1000000_per_s"] = len(million) / timed(site, million)
        site.stop()
        figures["first_job_1000000_stored_ms"] = _first_job_ms(site)
        site.ask("pause", queue="paused", paused=True)
        site.drop(plain(1_000_000, queue=lambda n: "paused"))
        site.wait_for_count(1_000_000, "queued")
        figures["master_with_1000000_queued_mib"] = pss_mib([site.process.pid])
        figures["beside_1000000_paused_per_s"] = JOBS / timed(site, plain())
        for _ in range(millions - 2):
            timed(site, million)
        figures[f"with_{millions}000000_stored_per_s"] = JOBS / timed(site, plain())
    return figures


GROUPS = (
    *(options, payloads, efficiency, workflows, async_jobs),
    *(files, file_backlog, slow_disk, scale),
)


def measure(names: list[str] | None = None) -> dict[str, float]:
    figures: dict[str, float] = {}
    for group in GROUPS:
        if not names or group.__name__ in names:
            figures |= (found := group())
            print(json.dumps({name: round(value, 3) for name, value in found.items()}), flush=True)
    return figures


if __name__ == "__main__":
    measure(sys.argv[1:])
