"""All of the daemon's pools, and the change from one catalog's code to the next."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from workerd.config.load import Loader
from workerd.core.catalog import CALLBACK_TASK, DEFAULT_POOL, OWN_POOL
from workerd.core.errors import UsageError, WorkerdError, unknown
from workerd.core.pools import pools_of
from workerd.master.launchers import Launchers
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.pools.pool import Pool, PoolListener
from workerd.master.pools.rollout import Rollout
from workerd.master.pools.worker import Worker
from workerd.master.pools.worker_state import Reason

Done = Callable[[WorkerdError | None], object]


class Purpose(Enum):
    """Why code is loaded, which decides what may be wrong with it."""

    START = auto()  # anything, as long as some task can run
    RELOAD = auto()  # nothing
    RECOVERY = auto()  # less than before


class _Pending(NamedTuple):
    rollout: Rollout
    purpose: Purpose
    done: Done


class Pools:
    listener: PoolListener

    def __init__(self, loop: Loop, log: Log, metrics: Metrics, launchers: Launchers) -> None:
        self._loop = loop
        self._log = log
        self._metrics = metrics
        self.launchers = launchers
        self.by_name: dict[str, Pool] = {}  # a removed one stays while it has workers
        self.loader: Loader | None = None  # whose catalog is being served
        self.stopping = False
        self._pending: _Pending | None = None

    @property
    def workers(self) -> list[Worker]:
        """Any thread may ask."""
        return [worker for pool in list(self.by_name.values()) for worker in list(pool.workers)]

    @property
    def target(self) -> int:
        return sum(pool.target for pool in list(self.by_name.values()))

    @property
    def is_loading(self) -> bool:
        return self._pending is not None

    @property
    def is_settled(self) -> bool:
        return self.loader is not None and all(pool.is_settled for pool in self.by_name.values())

    @property
    def knows_all_tasks(self) -> bool:
        return all(pool.load.found_all for pool in self.by_name.values())

    @property
    def broken(self) -> list[str]:
        """The pools that lack some of their tasks."""
        return [name for name, pool in self.by_name.items() if pool.load.errors]

    def load(self, loader: Loader, purpose: Purpose, done: Done) -> None:
        """New code replaces the old only once workers have booted on it."""
        names = list(pools_of(loader.catalog))
        kept = {}
        if purpose is Purpose.RECOVERY:
            names = self.broken
            loads = {name: self.by_name[name].load for name in names}
            kept = {name: load.code for name, load in loads.items() if load.code and load.was_whole}
        rollout = Rollout(self._loop, loader, names, self.launchers, self._on_loaded, kept=kept)
        self._pending = _Pending(rollout, purpose, done)

    def give_up_recovery(self) -> None:
        if self._pending and self._pending.purpose is Purpose.RECOVERY:
            self._abandon(WorkerdError("a reload has taken its place"))

    def _on_loaded(self) -> None:
        assert self._pending
        rollout, purpose, done = self._pending
        others = self.by_name.keys() - rollout.pools.keys()
        kept = others if purpose is Purpose.RECOVERY else set()
        try:
            if (error := rollout.error) and not self._is_good_enough(rollout, purpose):
                raise error
            rollout.complete_catalog({name: self.by_name[name].load for name in kept})
        except WorkerdError as refusal:
            self._abandon(refusal)
            return
        self._pending = None
        self.loader = rollout.loader
        for name in others - kept:
            self.by_name[name].close(Reason.RELOAD)
        self.forget_removed()
        for name, load in rollout.pools.items():
            if name not in self.by_name:
                self.by_name[name] = Pool(name, self._loop, self._log, self._metrics, self.listener)
            self.by_name[name].switch(load, rollout.loader.catalog)
            for problem in load.problems:
                self._log.error("tasks cannot run; their jobs wait", pool=name, error=problem)
        done(None)

    def forget_removed(self) -> None:
        """The pools that the catalog no longer has, once their last worker has gone."""
        if self.loader:
            for name in self.by_name.keys() - {DEFAULT_POOL, OWN_POOL, *self.loader.catalog.pools}:
                if not self.by_name[name].workers:
                    del self.by_name[name]

    def _is_good_enough(self, rollout: Rollout, purpose: Purpose) -> bool:
        served = {task for load in rollout.pools.values() for task in load.served}
        if purpose is Purpose.START:
            return bool(served - {CALLBACK_TASK})
        if purpose is Purpose.RECOVERY:
            return served > {t for name in rollout.pools for t in self.by_name[name].load.served}
        return False

    def _abandon(self, error: WorkerdError) -> None:
        if self._pending:
            rollout, _, done = self._pending
            self._pending = None
            rollout.abandon()
            done(error)

    def scale(self, name: str, size: int) -> None:
        if self.loader is None or self.stopping:
            raise WorkerdError("the daemon is starting or stopping")
        names = [DEFAULT_POOL, *self.loader.catalog.pools]
        if name not in names:
            raise UsageError(unknown("pool", name, names))
        self.by_name[name].scale(size)
        if name == DEFAULT_POOL:  # as many built-ins may run as other jobs
            self.by_name[OWN_POOL].scale(size)

    def stop(self) -> None:
        self.stopping = True
        self._abandon(WorkerdError("the daemon is stopping"))
        for pool in self.by_name.values():
            pool.close(Reason.STOP)
        self.listener.on_routes_changed()

    def close(self) -> None:
        self.stopping = True
        self._abandon(WorkerdError("the daemon is stopping"))
        for pool in self.by_name.values():
            pool.close_templates()
