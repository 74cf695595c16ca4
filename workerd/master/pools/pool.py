"""Keep the right number of one pool's workers alive, on its current code.

A pool has workers for each role that its tasks need. Those of its main role are there from the
start. The others come when jobs wait for them, and leave when they have been idle.
"""

import math
import signal
import time
from collections import Counter
from functools import partial
from typing import Protocol

from workerd.core.catalog import OWN_POOL, Catalog, PoolSize, Task
from workerd.core.pools import Runner, pool_of, runner_of
from workerd.linux import processes
from workerd.linux.cpus import usable_cpus
from workerd.master.loop import Loop, Timer
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.pools.code import Code
from workerd.master.pools.deaths import boot_failure, death_of
from workerd.master.pools.rollout import PoolLoad
from workerd.master.pools.worker import JobListener, Role, Worker
from workerd.master.pools.worker_state import COUNTED, IN_SERVICE, Reason, WorkerEvent, WorkerState

PLAIN, COMMAND = Role(Runner.PLAIN), Role(Runner.COMMAND)
_MOST_STARTING = 32  # more requests could fill the template's socket, and block the loop
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_BOOT_FAILURES = (Reason.CRASH, Reason.TIMEOUT, Reason.MEMORY_LIMIT)
_PAUSE_RESET_AFTER = 120.0  # seconds without a failed boot


class PoolListener(JobListener, Protocol):
    """Whoever gives the workers their jobs."""

    def on_state(self, worker: Worker) -> None: ...
    def on_exit(self, worker: Worker, code: int) -> None: ...
    def on_routes_changed(self) -> None:
        """A pool's size has changed, or the tasks that it can run."""


class Pool:
    def __init__(
        self, name: str, loop: Loop, log: Log, metrics: Metrics, listener: PoolListener
    ) -> None:
        self.name = name
        self._loop = loop
        self._log = log
        self._metrics = metrics
        self._listener = listener
        self.load = PoolLoad()
        self.workers: dict[Worker, None] = {}  # oldest first
        self.leaving: set[Worker] = set()  # those of them that no longer count
        self.roles: dict[str, Role] = {}  # by task
        self.least = self.size = 0
        self._written_size: object = ()  # as the catalog had it, so that `scale` outlasts a reload
        self._main = PLAIN
        self._wanted: Counter[Role] = Counter()
        self._old_codes: list[Code] = []
        self._failures: dict[Role, str] = {}  # why the last boot failed
        self._last_pauses: dict[Role, tuple[float, float]] = {}  # its length, and when it began
        self._pauses: dict[Role, Timer] = {}
        self._shrinking: Timer | None = None

    @property
    def target(self) -> int:
        return self._wanted.total()

    @property
    def problems(self) -> list[str]:
        """The first line of each. Any thread may ask."""
        causes = [*self.load.problems, *list(self._failures.values())]
        return list(dict.fromkeys(cause.partition("\n")[0] for cause in causes))

    @property
    def problem(self) -> str:
        """Any thread may ask."""
        headlines = self.problems
        more = f"; and {len(headlines) - 3} more" if len(headlines) > 3 else ""
        return "; ".join(headlines[:3]) + more

    @property
    def is_settled(self) -> bool:
        """Every worker that can boot has, and no first worker that is not needed remains."""
        if any(_was_never_needed(worker) for worker in self.workers):
            return False
        serving = Counter(worker.role for worker in self.workers if worker.state in IN_SERVICE)
        wanted = self._wanted.items()
        return all(serving[role] >= count or role in self._failures for role, count in wanted)

    def concurrency_of(self, task: str) -> int:
        assert self.load.code
        return self.load.code.catalog.tasks[task].concurrency

    def served(self) -> dict[str, Role]:
        """The tasks whose jobs it can run now."""
        broken = self._failures.keys() - {w.role for w in self.workers if w.state in IN_SERVICE}
        return {task: role for task, role in self.roles.items() if role not in broken}

    # New code, and a new size

    def switch(self, load: PoolLoad, catalog: Catalog) -> None:
        """Running jobs finish on the old code."""
        self._drop_code(Reason.RELOAD)
        self.load = load
        tasks = {name: catalog.tasks[name] for name in load.served if name in catalog.tasks}
        self.roles = {name: _role_of(t) for name, t in tasks.items() if pool_of(t) == self.name}
        roles = set(self.roles.values())
        self._main = PLAIN if PLAIN in roles else max(roles, default=PLAIN)
        self._wanted = Counter({self._main: self._wanted[self._main]})
        if load.code and load.code.settings.size != self._written_size:
            self._written_size = load.code.settings.size
            size = load.code.settings.size or usable_cpus()
            if isinstance(size, PoolSize):
                self._set_size(size.min, size.max)
            else:
                self._set_size(size, size)
        else:
            self._set_size(self.least, self.size)
        while load.workers:
            worker = load.workers.pop()
            becomes_main = worker.role == PLAIN and self._main != COMMAND
            worker.join(self, self._listener, self._main if becomes_main else worker.role)
            self.workers[worker] = None
            self._loop.call(partial(self.on_state, worker))
        self.adjust()

    def close(self, reason: Reason) -> None:
        """Let every worker finish its jobs, and start no more."""
        self._drop_code(reason)
        self.roles = {}
        self._wanted.clear()
        self.adjust()

    def close_templates(self) -> None:
        """They end whatever still runs."""
        self._drop_code(Reason.STOP)
        while self._old_codes:
            self._old_codes.pop().close()

    def _drop_code(self, reason: Reason) -> None:
        if self.load.code:
            self._old_codes.append(self.load.code)
        self.load = PoolLoad()
        self._failures.clear()
        self._last_pauses.clear()
        for worker in self.workers:
            worker.move(WorkerEvent.RETIRE, reason)

    def scale(self, size: int) -> None:
        """Until a restart, or a reload that changes its `size`."""
        self._set_size(size, size)
        self.adjust()
        self._listener.on_routes_changed()

    def _set_size(self, least: int, most: int) -> None:
        self.least = 0 if self.name == OWN_POOL else least
        self.size = most
        for role, count in self._wanted.items():
            self._wanted[role] = min(count, most)
        if self.roles or not self.load.errors:
            self._wanted[self._main] = max(self._wanted[self._main], self.least)

    def grow(self, role: Role, missing: int) -> None:
        """Jobs wait for so many more workers of this role."""
        if self._wanted[role] < self.size:
            starting = sum(w.role == role and w.state is WorkerState.STARTING for w in self.workers)
            if missing > starting:
                self._wanted[role] = min(self._wanted[role] + missing - starting, self.size)
                self.adjust()

    # Workers

    def adjust(self) -> None:
        """Start and retire workers until each role has as many as are wanted."""
        in_use = {worker.code for worker in self.workers}
        for old in [each for each in self._old_codes if each not in in_use]:
            self._old_codes.remove(old)
            old.close()
        code = self.load.code
        if code is None:
            return
        counted = [worker for worker in self.workers if worker.state in COUNTED]
        have = Counter(worker.role for worker in counted)
        if have - self._wanted:
            for worker in sorted(counted, key=lambda each: len(each.jobs)):
                if have[worker.role] > self._wanted[worker.role]:
                    have[worker.role] -= 1
                    worker.move(WorkerEvent.RETIRE, Reason.SURPLUS)
        room = _MOST_STARTING - sum(worker.state is WorkerState.STARTING for worker in counted)
        for role in list((self._wanted - have).elements())[:room]:
            if role not in self._pauses:
                self._start_worker(code, role)
        if not self.workers and not self.target:
            code.close_plain_template()
        if self.target > self.least and not self._shrinking:
            self._shrinking = self._loop.later(code.settings.idle_timeout / 4, self._shrink)

    def _start_worker(self, code: Code, role: Role) -> None:
        try:
            worker = Worker(self._loop, code, role, self, is_first=False)
        except OSError as error:
            self._boot_failed(role, f"a worker cannot be started: {error.strerror}")
        else:
            worker.join(self, self._listener, role)
            self.workers[worker] = None

    def _shrink(self) -> None:
        self._shrinking = None
        now = time.monotonic()
        for worker in self.workers:
            role = worker.role
            is_idle = worker.state in IN_SERVICE and not worker.jobs
            is_spare = self._wanted[role] > (self.least if role == self._main else 0)
            if is_idle and is_spare and now - worker.since > worker.code.settings.idle_timeout:
                self._wanted[role] -= 1
                worker.move(WorkerEvent.RETIRE, Reason.IDLE)
        self.adjust()

    def on_state(self, worker: Worker) -> None:
        if worker not in self.workers:
            return
        if worker.state is WorkerState.SERVING and not worker.done:
            self._booted(worker)
        if worker.state not in COUNTED:
            self.leaving.add(worker)
        self._listener.on_state(worker)
        self.adjust()

    def _booted(self, worker: Worker) -> None:
        """An import that worked for the first worker can fail for this one."""
        assert worker.loaded
        runs_commands = worker.role == COMMAND
        expected = {task for task, role in self.roles.items() if (role == COMMAND) == runs_commands}
        if lost := expected.difference(worker.loaded.served):
            self.load.lose(lost, worker.loaded)
            self.roles = {task: role for task, role in self.roles.items() if task not in lost}
            self._log.error("tasks cannot run; their jobs wait", pool=self.name, error=self.problem)
        if self._failures.pop(worker.role, None) or lost:
            self._listener.on_routes_changed()

    def on_exit(self, worker: Worker, code: int) -> None:
        had_jobs = bool(worker.jobs or worker.done)
        was_starting = not worker.has_booted and worker.reason in _BOOT_FAILURES
        if death := death_of(worker, code):
            self._metrics.deaths.appendleft(death)
        del self.workers[worker]
        self.leaving.discard(worker)
        self._listener.on_exit(worker, code)
        self._metrics.count_exit(self.name, worker.reason)
        self._log_exit(worker, code)
        died_young = not had_jobs and time.monotonic() - worker.born < 1
        crashed_itself = worker.reason is Reason.CRASH and code != -signal.SIGKILL
        never_fit = worker.reason is Reason.MEMORY_LIMIT and not had_jobs
        failed = was_starting or never_fit or (died_young and crashed_itself)
        if worker.code is self.load.code and failed:
            self._boot_failed(worker.role, boot_failure(worker, code))
        self.adjust()

    def _log_exit(self, worker: Worker, code: int) -> None:
        printed = worker.stray_text() or None
        fields = {"pid": worker.pid, "pool": self.name}
        if worker.reason is Reason.CRASH:
            if worker.has_booted:
                death = processes.describe_exit(code)
                self._log.warning(f"worker {death}", **fields, output=printed)
        elif printed or not _was_never_needed(worker):
            self._log.info("worker retired", **fields, reason=str(worker.reason), output=printed)

    def _boot_failed(self, role: Role, cause: str) -> None:
        if role not in self._pauses:
            self._failures[role] = cause
            pause = self._next_pause(role)
            self._pauses[role] = self._loop.later(pause, partial(self._try_again, role))
            self._log.error("workers cannot start", pool=self.name, error=cause, restart_in=pause)
            self._listener.on_routes_changed()

    def _next_pause(self, role: Role) -> float:
        """It grows even if workers boot in between, since they may die right after."""
        now = time.monotonic()
        pause = _SHORTEST_PAUSE
        last, began = self._last_pauses.get(role, (0.0, -math.inf))
        if now - began < _PAUSE_RESET_AFTER:
            pause = min(2 * last, _LONGEST_PAUSE)
        self._last_pauses[role] = (pause, now)
        return pause

    def _try_again(self, role: Role) -> None:
        del self._pauses[role]
        self.adjust()


def _role_of(task: Task) -> Role:
    runner = runner_of(task)
    if runner is Runner.ASYNC:
        return Role(runner, repr((task.cwd, sorted(task.env.items()))))
    return Role(runner)


def _was_never_needed(worker: Worker) -> bool:
    return worker.reason is Reason.SURPLUS and not worker.done and not worker.jobs
