"""Bring up a catalog's code: one first worker for each kind of code in each pool."""

import math
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

from workerd.config.environment import withheld
from workerd.config.load import Loader
from workerd.core.catalog import CALLBACK_TASK, OWN_POOL
from workerd.core.errors import CatalogError, WorkerdError, as_workerd_error
from workerd.core.pools import Runner, hook_task, pool_of, pools_of
from workerd.master.launchers import Launchers
from workerd.master.loop import Loop
from workerd.master.pools.code import Code
from workerd.master.pools.deaths import boot_failure, load_problems
from workerd.master.pools.worker import Loaded, Role, Worker
from workerd.master.pools.worker_state import WorkerState


class PoolLoad:
    """How one pool's code fared."""

    def __init__(self) -> None:
        self.code: Code | None = None
        self.workers: list[Worker] = []  # that have booted on it, until the pool takes them
        self.served: set[str] = set()
        self.found: dict[str, dict[str, Any]] = {}  # by task, the options that the code declares
        self.found_all = True
        self.missed: dict[str, str] = {}
        self.errors: list[WorkerdError] = []
        self.problem_by_task: dict[str, str] = {}
        self.was_whole = False  # this release has loaded with no error, so it can again

    @property
    def problems(self) -> list[str]:
        return [
            problem
            for error in self.errors
            for problem in (error.problems if isinstance(error, CatalogError) else [str(error)])
        ]

    def lose(self, tasks: set[str], loaded: Loaded) -> None:
        self.served -= tasks
        self.errors.append(CatalogError(*loaded.problems))
        self.problem_by_task |= loaded.problem_by_task


class Rollout:
    def __init__(
        self,
        loop: Loop,
        loader: Loader,
        names: Collection[str],
        launchers: Launchers,
        on_loaded: Callable[[], object],
        only_load: bool = False,
        kept: Mapping[str, Code] = {},
    ) -> None:
        """`on_loaded` is called once every first worker has booted or failed.

        The pools in `kept` stay on that release.
        """
        self.loader = loader
        self.pools = {name: PoolLoad() for name in names}
        self._on_loaded = on_loaded
        self._starting: set[Worker] = set()
        for name, load in self.pools.items():
            try:
                if name in kept:
                    load.code = kept[name].duplicate(loader.catalog)
                    load.was_whole = True
                else:
                    load.code = Code(loop, loader.catalog, name, launchers, only_load)
                for runner in _runners_to_try(load.code):
                    self._starting.add(Worker(loop, load.code, Role(runner), self, is_first=True))
            except (WorkerdError, OSError) as error:
                load.errors.append(as_workerd_error(error))
                load.found_all = not pools_of(loader.catalog)[name].discover
            if name == OWN_POOL and load.code:
                load.served.add(CALLBACK_TASK)
        loop.call(self._report_if_done)

    def on_state(self, worker: Worker) -> None:
        if worker.state is WorkerState.SERVING and worker in self._starting:
            assert worker.loaded
            load = self._note_loaded(worker)
            load.served.update(worker.loaded.served)
            load.workers.append(worker)
            self._report_if_done()

    def on_exit(self, worker: Worker, code: int) -> None:
        worker.close()
        load = self.pools[worker.code.pool]
        if worker in load.workers:
            load.workers.remove(worker)
        elif worker in self._starting:
            self._note_loaded(worker)
            if not (worker.loaded and worker.loaded.problems):
                load.errors.append(WorkerdError(boot_failure(worker, code)))
            self._report_if_done()

    def _note_loaded(self, worker: Worker) -> PoolLoad:
        self._starting.remove(worker)
        load = self.pools[worker.code.pool]
        loaded = worker.loaded
        if loaded:
            # A pool may run as a user who must not get another pool's jobs, or hear of them.
            code = worker.code
            others = {hook_task(name) for name in pools_of(code.catalog) if name != code.pool}
            others.update(code.setup["tasks_of_others"])
            load.found |= {name: each for name, each in loaded.found.items() if name not in others}
            load.found_all &= loaded.found_all
            load.missed |= loaded.missed
            load.problem_by_task |= loaded.problem_by_task
            if loaded.problems:
                load.errors.append(CatalogError(*load_problems(worker)))
        elif worker.role.runner is not Runner.COMMAND:
            load.found_all = not worker.code.setup["discover"]
        return load

    def _report_if_done(self) -> None:
        if not self._starting:
            for load in self.pools.values():
                load.was_whole |= not load.errors
            on_loaded, self._on_loaded = self._on_loaded, lambda: None
            on_loaded()

    def complete_catalog(self, others: Mapping[str, PoolLoad]) -> None:
        """Add what the code declares, here and in the pools that keep theirs. May raise."""
        loads = {**others, **self.pools}
        found = {name: load.found for name, load in loads.items()}
        self.loader.add_discovered(found, all(load.found_all for load in loads.values()))

    @property
    def error(self) -> WorkerdError | None:
        """All that went wrong, each thing once."""
        errors = [error for load in self.pools.values() for error in load.errors]
        problems = dict.fromkeys(text for load in self.pools.values() for text in load.problems)
        if any(isinstance(error, CatalogError) for error in errors):
            return CatalogError(*problems)
        return WorkerdError("\n".join(problems)) if errors else None

    def abandon(self) -> None:
        self._on_loaded = lambda: None
        for worker in self._starting:
            worker.close()
        self._starting.clear()
        for load in self.pools.values():
            for worker in load.workers:
                worker.close()
            if load.code:
                load.code.close()


def _runners_to_try(code: Code) -> list[Runner]:
    """A pool with no tasks still gets workers, but workerd's own does not."""
    tasks = [task for name, task in code.setup["tasks"].items() if name != CALLBACK_TASK]
    commands = [task for task in tasks if task["runner"] == Runner.COMMAND]
    runners = [Runner.COMMAND] if commands else []
    is_empty = not tasks and code.pool != OWN_POOL
    if len(commands) < len(tasks) or code.setup["discover"] or is_empty:
        runners.append(Runner.PLAIN)
    return runners


def load_task_code(
    loader: Loader,
    launchers: Launchers,
    only_for: str = "",
    warn: Callable[[list[str]], object] = lambda warnings: None,
) -> None:
    """Import the tasks in throwaway workers, and add the discovered ones to the catalog.

    Raises for any problem; or, given a task, only if that one cannot run. If its pool is known,
    no other is loaded.
    """
    loop = Loop()
    lasting = set()
    if launchers.spawner:
        lasting.add(launchers.spawner.pid)
        loop.children[launchers.spawner.pid] = lambda code: None  # or it would pass for a stray
    pools = pools_of(loader.catalog)
    task = loader.catalog.tasks.get(only_for)
    needed = pool_of(task) if task and (task.call or task.command or task.builtin) else None
    names = [needed] if needed else list(pools)
    loaded = threading.Event()
    rollout = Rollout(loop, loader, names, launchers, loaded.set, only_load=True)
    while not loaded.is_set():
        loop.turn(math.inf)
    rollout.abandon()
    while loop.children.keys() - lasting:
        loop.turn(math.inf)
    for load in rollout.pools.values():
        warn(withheld(load.missed))
    is_served = any(only_for in load.served for load in rollout.pools.values())
    if rollout.error and not is_served:
        raise rollout.error
    others = {name: PoolLoad() for name in pools if name not in names}
    for name, load in others.items():
        load.found_all = not pools[name].discover
    rollout.complete_catalog(others)
