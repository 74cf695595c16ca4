"""Read the catalog anew, one reload at a time."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

from workerd.config.load import Loader
from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError, as_workerd_error
from workerd.master.loop import Loop
from workerd.master.pools.pools import Done, Pools, Purpose
from workerd.master.systemd import Notifier

_NEED_A_RESTART = (
    "spool",
    "submitters",
    "state",
    "store",
    "lease",
    "user",
    "host",
    "metrics.listen",
)


class Reloader:
    def __init__(
        self,
        first: Catalog,
        loop: Loop,
        pools: Pools,
        notifier: Notifier,
        load: Callable[[Loader, Purpose, Done], None],
        on_end: Callable[[list[Done], WorkerdError | None], None],
    ) -> None:
        """`load` brings a catalog up. `on_end` hears how that went, and who asked for it."""
        self._first = first
        self._loop = loop
        self._pools = pools
        self._notifier = notifier
        self._load = load
        self._on_end = on_end
        self._waiting: list[Done] = []

    def request(self, done: Done = lambda _: None) -> None:
        """Requests that come while code is loading share one more reload, after it."""
        self._waiting.append(done)
        if len(self._waiting) == 1:
            self._begin_when_free()

    def _begin_when_free(self) -> None:
        self._pools.give_up_recovery()
        if self._pools.is_loading:
            self._loop.later(0.02, self._begin_when_free)
            return
        end, self._waiting = partial(self._on_end, self._waiting), []
        try:
            if self._pools.stopping:
                raise WorkerdError("the daemon is stopping")
            self._notifier.reloading()
            self._load(self._read(), Purpose.RELOAD, end)
        except (WorkerdError, OSError) as error:
            end(as_workerd_error(error))

    def _read(self) -> Loader:
        loader = Loader(self._first.file)
        for key in _NEED_A_RESTART:
            if attrgetter(key)(loader.catalog) != attrgetter(key)(self._first):
                raise WorkerdError(f"{key} has changed, which takes a restart, not a reload")
        return loader
