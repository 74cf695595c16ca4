"""Drive a real daemon as a user would: through files, signals and the command."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from datetime import datetime
from pathlib import Path

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from tests import sample_tasks
from workerd.config.load import Loader
from workerd.core.errors import NotRunning
from workerd.linux import processes
from workerd.operate import ask
from workerd.store.queries.reader import Reader, totals

WORKERD = [sys.executable, "-m", "workerd"]
ENDED = ("succeeded", "failed", "cancelled", "expired")
SAMPLE_TASKS = {name: {"call": f"tasks:{name}"} for name in sample_tasks.__all__}
_reserved = []


def until(condition, seconds=30, what=None):
    """Wait for `condition()` to be true, and return its value."""
    deadline, pause = time.monotonic() + seconds, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def moment(stamp):
    """A record's time as Unix seconds."""
    return datetime.fromisoformat(stamp).timestamp()


def outcomes(job):
    return [attempt["outcome"] for attempt in job["history"]]


def free_port():
    """A port that stays bound, so that the kernel gives it to nobody else. A server can take it."""
    if len(_reserved) > 100:
        _reserved.pop(0).close()
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    return False


def tree(pid):
    found = [pid]
    for each in found:
        found += processes.children(each)
    return found


class Site:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.catalog = self.folder / "workerd.yaml"
        self._place(self.folder / "spool", self.folder / "state")
        self.port = free_port()
        self.process = None
        self.base = {}  # settings under every catalog that `configure` writes
        self._numbers = itertools.count(1)
        self.folder.mkdir(exist_ok=True)
        shutil.copy(sample_tasks.__file__, self.folder / "tasks.py")

    def _place(self, spool, state):
        self.spool, self.state = spool, state
        self.incoming, self.rejected = spool / "incoming", spool / "rejected"
        self.replies = spool / "replies"

    def relocate(self, spool=None, state=None):
        """Put the spool or the state somewhere else, such as on a disk of its own."""
        self._place(spool or self.spool, state or self.state)
        self.base |= {"spool": str(self.spool), "state": str(self.state)}
        return self

    def configure(self, tasks=None, workers=2, **settings):
        """Write the catalog. An entry of `tasks` adds a task, or settings to a sample one."""
        merged = dict(SAMPLE_TASKS)
        for name, task in (tasks or {}).items():
            whole = task.keys() & {"call", "command", "builtin"}
            merged[name] = task if whole else {**merged.get(name, {}), **task}
        catalog = {"metrics": {"listen": f"127.0.0.1:{self.port}"}, **self.base, **settings}
        catalog["pool"] = {"size": workers, **settings.get("pool", {})}
        self.catalog.write_text(json.dumps({**catalog, "tasks": merged}, indent=1))
        return self

    def start(self, *args, **settings):
        """Run `workerd run` until it is ready. Arguments go to `launch` and `configure`."""
        self.launch(*args, **settings)
        until(self._is_ready, what="the daemon to be ready")
        return self

    def launch(self, *args, prefix=(), env=None, **settings):
        if args or settings or not self.catalog.exists():
            self.configure(*args, **settings)
        with open(self.folder / "run.log", "ab") as log:
            self.process = subprocess.Popen(
                [*prefix, *WORKERD, "run", "-c", self.catalog],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
            )

    def _is_ready(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(NotRunning):
            return self.status()["state"] == "ready"

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log()

    def kill(self, everything=False):
        """kill -9 of the master, or of its whole tree."""
        if everything:
            processes.signal_tree(self.process.pid, signal.SIGSTOP)
            processes.signal_tree(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def close(self):
        crashed = self.process and self.process.poll() == 1 and "Traceback" in self.log()
        if self.process and self.process.poll() is None:
            self.kill(everything=True)
        elif self.state.exists():
            with contextlib.suppress(NotRunning):  # one that `workerd start` left
                processes.signal_tree(self.status()["pid"], signal.SIGKILL)
        assert not crashed, self.log()

    def log(self):
        return (self.folder / "run.log").read_text(errors="replace")

    def cli(self, *words, status=0, **options):
        done = subprocess.run(
            [*WORKERD, *map(str, words), "-c", self.catalog],
            capture_output=True,
            text=True,
            **options,
        )
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *words):
        return json.loads(self.cli(*words, "--json").stdout)

    def ask(self, op, **args):
        return ask(str(self.state), op, **args)

    def status(self):
        return self.ask("status")

    def workers(self, **fields):
        """The pids of those that have these fields in `status`, such as pool="ml"."""
        found = self.status()["workers"]
        return [each["pid"] for each in found if fields.items() <= each.items()]

    def drop(self, content, name=None):
        """Rename a file in: bytes, text, one job, or a list of jobs as JSON Lines."""
        if isinstance(content, dict | list):
            jobs = content if isinstance(content, list) else [content]
            content = "".join(json.dumps(job) + "\n" for job in jobs)
        self.incoming.mkdir(parents=True, exist_ok=True)
        draft = self.incoming / f".{next(self._numbers)}"
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        return draft.rename(self.incoming / (name or f"{draft.name[1:]}.json"))

    def submit(self, task, args=None, **fields):
        job = {"id": f"job-{next(self._numbers)}", "task": task, "args": args, **fields}
        self.drop(job)
        return job["id"]

    @contextlib.contextmanager
    def reader(self):
        with contextlib.closing(Reader(Loader(str(self.catalog), lenient=True).catalog)) as reader:
            yield reader

    def show(self, id):
        """As `workerd show --json`, without the cost of a process; None if there is no such job."""
        with self.reader() as reader:
            return json.loads(msgspec.json.encode(reader.details(id)))

    def output(self, id):
        with self.reader() as reader:
            return b"".join(reader.output(id)[1].values()).decode()

    def wait(self, id, *states):
        """The job's details, once it has ended or reached one of `states`."""

        def reached():
            job = self.show(id)
            return job if job and job["state"] in (states or ENDED) else None

        return until(reached, what=f"{id} to be {states or 'ended'}")

    def run(self, task, args=None, **fields):
        return self.wait(self.submit(task, args, **fields))

    def counts(self):
        with self.reader() as reader:
            return totals(reader.queues())

    def wait_for_count(self, count, state="succeeded", seconds=60):
        until(lambda: self.counts()[state] >= count, seconds, f"{count} {state} jobs")

    def reason(self, name):
        """The reason for a rejected file, once it is in rejected/."""
        until(lambda: os.path.lexists(self.rejected / name), what=f"{name} to be rejected")
        return (self.rejected / f"{name}.reason").read_text()

    def refusal(self, job):
        """Drop a job that cannot run, and return the reason."""
        return self.reason(self.drop(job).name)

    def reply(self, id):
        file = self.replies / f"{id}.json"
        until(file.exists, what=f"the reply to {id}")
        return json.loads(file.read_text())

    def lines(self, name="ledger"):
        """What sample tasks have appended to a file."""
        file = self.folder / name
        return file.read_text().splitlines() if file.exists() else []

    def release(self, gate="gate"):
        """Let the jobs of the sample task `hold` end."""
        (self.folder / gate).touch()

    def get(self, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}") as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the series with these labels; None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None
