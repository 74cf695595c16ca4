"""Keep the right number of workers alive, on the current code."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from workerd.config.load import Loader
from workerd.core.catalog import Catalog, PoolSize
from workerd.core.errors import WorkerdError
from workerd.linux import processes
from workerd.linux.fence import Fence
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import RESTART_REASONS, Metrics
from workerd.master.pools.template import Template
from workerd.master.pools.worker import Listener, Worker

_MOST_BOOTING = 32  # more requests could fill the template's socket, and block the loop
Done = Callable[[WorkerdError | None], object]


class Crew(Listener, Protocol):
    """Whoever gives the workers their jobs."""

    def on_exit(self, worker: Worker, code: int) -> None: ...


class Pool:
    crew: Crew
    fence: Fence | None = None  # with a shared store

    def __init__(self, loop: Loop, log: Log, metrics: Metrics, locks: list[int]) -> None:
        self._loop, self._log, self._metrics, self._locks = loop, log, metrics, locks
        self.workers: list[Worker] = []
        self.template: Template | None = None  # the one that serves
        self.target = 0
        self.problem = ""
        self.stopping = False
        self._bounds = (0, 0)
        self._old_templates: list[Template] = []
        self._candidate: tuple[Template, Done] | None = None
        self._boot_failures = 0
        self._paused = False  # after a failure to boot
        self._shrinking = False

    @property
    def ready(self) -> bool:
        """Every worker has booted, and none sits idle on old code."""
        serving = [
            w for w in self.workers if w.ready and not w.callbacks and (w.jobs or not w.retiring)
        ]
        return len(serving) >= self.target > 0

    def load(self, loader: Loader, done: Done) -> None:
        """Bring up new code. It replaces the old only once a worker has booted on it."""
        template = Template(self._loop, loader, self._locks, self._on_loaded, self.fence)
        template.on_exit = partial(self._on_template_exit, template)
        self._candidate = (template, done)

    @property
    def loading(self) -> bool:
        return self._candidate is not None

    def _on_loaded(self, error: WorkerdError | None) -> None:
        if error:
            self._give_up_candidate(error)
        elif self._candidate:
            self._spawn(self._candidate[0])

    def _give_up_candidate(self, error: WorkerdError) -> None:
        if self._candidate:
            (template, done), self._candidate = self._candidate, None
            template.close()
            done(error)

    def on_ready(self, worker: Worker) -> None:
        if self._candidate and worker.template is self._candidate[0]:
            (template, done), self._candidate = self._candidate, None
            old, self.template = self.template, template
            if old:
                self._old_templates.append(old)
            if not old or old.catalog.pool.size != template.catalog.pool.size:
                self._bounds = _bounds(template.catalog)
            self.target = min(max(self.target, self._bounds[0]), self._bounds[1])
            done(None)  # first, so that the jobs taken back are claimed by the new catalog
            for each in [w for w in self.workers if w.template is not template]:
                self.retire(each, "reload")
        self._boot_failures, self.problem = 0, ""
        self.adjust()

    def scale(self, size: int) -> None:
        """Until a restart, or a reload that changes `pool.size`."""
        self._bounds, self.target = (size, size), size
        self.adjust()

    def grow(self, waiting: int) -> None:
        booting = sum(not worker.ready for worker in self.workers)
        if self.target < self._bounds[1] and waiting > booting:
            self.target = min(self.target + waiting - booting, self._bounds[1])
            self.adjust()

    def retire(self, worker: Worker, reason: str) -> None:
        if not worker.retiring:
            worker.retiring = reason
            self.crew.on_change(worker)

    def adjust(self) -> None:
        """Start and retire workers until there are `target`. Those still finishing a job count."""
        for old in [
            t for t in self._old_templates if all(w.template is not t for w in self.workers)
        ]:
            self._old_templates.remove(old)
            old.close()
        template = self.template
        if self.stopping or template is None:
            return
        members = [w for w in self.workers if not w.callbacks and not self._is_canary(w)]
        current = [worker for worker in members if not worker.retiring]
        finishing = sum(bool(worker.retiring and worker.jobs) for worker in members)
        surplus = len(current) + finishing - self.target
        for worker in sorted(current, key=lambda each: each.holding):
            if surplus > 0 and (not worker.holding or len(current) > self.target):
                surplus -= 1
                current.remove(worker)
                self.retire(worker, "surplus")
        if template.alive and not self._paused:
            booting = sum(not worker.ready for worker in members)
            for _ in range(min(self.target - len(members), _MOST_BOOTING - booting)):
                self._spawn(template)
        if not self._shrinking and (
            self.target > self._bounds[0] or len(members) < len(self.workers)
        ):
            self._shrinking = True
            self._loop.later(template.catalog.pool.idle_timeout / 4, self._shrink)

    def _is_canary(self, worker: Worker) -> bool:
        return self._candidate is not None and worker.template is self._candidate[0]

    def _shrink(self) -> None:
        assert self.template
        self._shrinking = False
        since = time.monotonic() - self.template.catalog.pool.idle_timeout
        for worker in self.workers:
            idle = not worker.holding and not worker.retiring and worker.since < since
            if idle and (worker.callbacks or self.target > self._bounds[0]):
                self.target -= not worker.callbacks
                self.retire(worker, "idle")
        self.adjust()

    def callback_worker(self) -> Worker | None:
        """Callbacks have a process of their own, so that no endpoint can hold up the pool."""
        for worker in self.workers:
            if worker.callbacks and not worker.retiring:
                return worker
        if not self.can_spawn:
            return None
        assert self.template
        return self._spawn(self.template, callbacks=True)

    @property
    def can_spawn(self) -> bool:
        return bool(
            self.template and self.template.alive and not self._paused and not self.stopping
        )

    def _spawn(self, template: Template, callbacks: bool = False) -> Worker | None:
        try:
            worker = Worker(self._loop, template, self.crew, callbacks)
        except OSError as error:
            self._boot_failed(template, f"a worker cannot be started: {error.strerror}")
            return None
        self.workers.append(worker)
        template.fork(worker.their_ends, callbacks, partial(self._on_fork, worker))
        for descriptor in worker.their_ends:
            os.close(descriptor)
        return worker

    def _on_fork(self, worker: Worker, pid: int | None, cause: str | None) -> None:
        if pid:
            worker.pid = pid
            self._loop.children[pid] = partial(self._on_exit, worker)
        else:
            worker.stray.add(f"it could not be forked: {cause}".encode())
            self._on_exit(worker, 1)

    def _on_exit(self, worker: Worker, code: int) -> None:
        if not worker.template.alive:  # which would have done this
            processes.end_children(self._loop.children)
        had_jobs = bool(worker.jobs or worker.done)
        self.workers.remove(worker)
        self.crew.on_exit(worker, code)
        worker.close()
        reason = worker.retiring or "crash"
        printed = worker.stray.kept().decode(errors="replace").strip()
        if reason in RESTART_REASONS and not worker.callbacks:
            self._metrics.restarts[reason] += 1
        if reason != "crash":
            self._log.info("worker retired", pid=worker.pid, reason=reason, output=printed or None)
        elif worker.ready:
            self._log.warning(
                f"worker {processes.describe_exit(code)}", pid=worker.pid, output=printed or None
            )
        died_young = not had_jobs and time.monotonic() - worker.born < 1 and code != -signal.SIGKILL
        if reason == "crash" and (not worker.ready or died_young):
            cause = f"a worker {processes.describe_exit(code)} as it started"
            self._boot_failed(worker.template, f"{cause}\n{printed}".strip())
        self.adjust()

    def _boot_failed(self, template: Template, cause: str) -> None:
        if self._candidate and template is self._candidate[0]:
            self._give_up_candidate(WorkerdError(cause))
        elif not self._paused and not self.stopping:
            self._paused, self.problem = True, cause.partition("\n")[0]
            wait = min(0.05 * 2**self._boot_failures, 10)
            self._boot_failures = min(self._boot_failures + 1, 10)
            self._log.error("workers cannot start", error=cause, restart_in=wait)
            self._loop.later(wait, self._resume)

    def _resume(self) -> None:
        self._paused = False
        self._revive()
        self.adjust()

    def _on_template_exit(self, template: Template) -> None:
        if self._candidate and template is self._candidate[0]:
            self._give_up_candidate(WorkerdError("the process that holds the task code has died"))
        self._loop.reap()
        orphans = set(processes.children(os.getpid()))
        for worker in [each for each in self.workers if each.template is template]:
            # The others are now our children. These it reaped, and did not live to report.
            if worker.pid not in orphans and (
                on_exit := self._loop.children.pop(worker.pid or 0, None)
            ):
                on_exit(-signal.SIGKILL)
        if template is self.template and not self.stopping:
            self._log.warning("template died", pid=template.pid)
            self._revive()

    def _revive(self) -> None:
        """Replace a dead template, with the catalog that it had."""
        template = self.template
        if template and not template.alive and not self._candidate and not self.stopping:
            try:
                self.load(
                    template.loader, lambda e: self._boot_failed(template, str(e)) if e else None
                )
            except (WorkerdError, OSError) as error:
                self._boot_failed(template, str(error))

    def stop(self) -> None:
        self.stopping = True
        self._give_up_candidate(WorkerdError("the daemon is stopping"))
        for worker in list(self.workers):
            self.retire(worker, "stop")

    def close(self) -> None:
        self._give_up_candidate(WorkerdError("the daemon is stopping"))
        for template in filter(None, [self.template, *self._old_templates]):
            template.close()


def _bounds(catalog: Catalog) -> tuple[int, int]:
    size = catalog.pool.size or processes.usable_cpus()
    return (size.min, size.max) if isinstance(size, PoolSize) else (size, size)
