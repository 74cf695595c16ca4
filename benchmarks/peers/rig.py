"""One runner set up from nothing: a scratch folder, its broker, a producer and its workers."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers import brokers, job, procs
from tests.rig import until
from workerd.config.load import load_catalog
from workerd.spool.watch import SETTLE
from workerd.store.queries.reader import Reader, totals

HERE = Path(__file__).resolve().parent


class Runner(NamedTuple):
    adapter: str
    broker: str | None
    jobs: int  # for a drain of a few seconds at most
    options: dict[str, int | str]
    programs: Path = Path(sys.executable).parent  # where its commands are found


class Rig:
    def __init__(self, runner: Runner, workers: int, root: Path, broker):
        self.root, self._broker = root, broker
        self._records = root / "records"
        self._records.touch()
        self._env = {
            **os.environ,
            **{f"BENCH_OPT_{name}": str(value) for name, value in runner.options.items()},
            "BENCH_DIR": str(root),
            "BENCH_URL": broker.url if broker else "",
            "PYTHONPATH": str(HERE),
            "PYTHONDONTWRITEBYTECODE": "",
            "PATH": f"{runner.programs}:{os.environ['PATH']}",
        }
        self._producer = subprocess.Popen(
            [sys.executable, HERE / "producer.py", runner.adapter, str(workers)],
            env=self._env,
            cwd=root,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._commands = json.loads(self._producer.stdout.readline())

    def submit(self, first: int, count: int = 1, gap: float = 0) -> list[int]:
        """Returns the time before each submit, then the time after the last."""
        print(json.dumps([first, count, gap]), file=self._producer.stdin, flush=True)
        return json.loads(self._producer.stdout.readline())

    def end_producer(self) -> None:
        self._producer.kill()
        self._producer.wait()

    def launch(self) -> int:
        time.sleep(SETTLE)  # a starting workerd takes no file that is younger
        if self._broker:
            self._broker.before_launch()
        launched = time.monotonic_ns()
        with (self.root / "log").open("a") as log:
            for argv in self._commands:
                subprocess.Popen(
                    argv,
                    env=self._env,
                    cwd=self.root,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        return launched

    def launch_warm(self) -> int:
        """Get first-job costs out of the way. Returns how many jobs that took."""
        self.launch()
        time.sleep(1.5)
        self.submit(-10, 10, 0.02)
        self.wait_for(10)
        time.sleep(0.5)
        return 10

    def pids(self, broker: bool = True) -> list[int]:
        others = {self._producer.pid}
        if self._broker and not broker:
            others.update(procs.tree(self._broker.pid))
        return [pid for pid in procs.descendants() if pid not in others]

    def records(self) -> list[tuple[int, int]]:
        """Each start so far: the job's number, and the time."""
        return list(job.RECORD.iter_unpack(self._records.read_bytes()))

    def wait_for(self, count: int) -> dict[int, int]:
        """When each job first ran, once `count` different ones have."""

        def ran() -> dict[int, int]:
            if self._records.stat().st_size < count * job.RECORD.size:
                return {}
            times = dict(reversed(self.records()))
            return times if len(times) >= count else {}

        try:
            return until(ran, 180)
        except AssertionError:
            raise TimeoutError((self.root / "log").read_text()[-3000:]) from None

    def wait_for_removal(self) -> int:
        """When the last job file was seen to have gone; 0 if none was left anyway."""
        claimed, gone_at = self.root / "spool" / ".claimed", 0
        while any(claimed.glob("*.jsonl")):
            time.sleep(0.002)
            gone_at = time.monotonic_ns()
        return gone_at

    def check_stored(self, count: int) -> None:
        """workerd must also have an outcome on record for every job."""
        if (catalog := self.root / "workerd.yaml").exists():
            with contextlib.closing(Reader(load_catalog(str(catalog)))) as reader:
                until(lambda: totals(reader.queues())["succeeded"] == count, 5)


@contextlib.contextmanager
def rig(runner: Runner, workers: int = 2) -> Iterator[Rig]:
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        stack.callback(procs.kill_all, procs.descendants)
        broker = stack.enter_context(getattr(brokers, runner.broker)()) if runner.broker else None
        made = Rig(runner, workers, root, broker)
        stack.callback(made.end_producer)
        stack.callback(procs.kill_all, lambda: made.pids(broker=False))
        yield made
