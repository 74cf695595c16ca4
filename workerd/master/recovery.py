"""While a pool lacks a program, a folder or a module, load its code again from time to time."""

import time
from collections.abc import Callable
from functools import partial

from workerd.config.load import Loader
from workerd.core.errors import WorkerdError, as_workerd_error
from workerd.master.loop import Loop, Timer
from workerd.master.pools.pools import Done, Pools, Purpose

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 5.0
_PAUSE_PER_SECOND = 10  # so that a slow import which keeps failing takes little of a processor


class Recovery:
    def __init__(
        self, loop: Loop, pools: Pools, load: Callable[[Loader, Purpose, Done], None], done: Done
    ) -> None:
        self._loop = loop
        self._pools = pools
        self._load = load
        self._done = done
        self._timer: Timer | None = None
        self._pause = _SHORTEST_PAUSE

    def plan(self) -> None:
        """Call after each turn of the loop."""
        if self._timer is None and self._is_needed():
            self._timer = self._loop.later(self._pause, self._try)

    def _is_needed(self) -> bool:
        return bool(self._pools.broken) and not (self._pools.is_loading or self._pools.stopping)

    def _try(self) -> None:
        """With the catalog as it was read: only a reload takes up changes to that."""
        self._timer = None
        if self._pools.loader and self._is_needed():
            on_end = partial(self._on_end, time.monotonic())
            try:
                self._load(self._pools.loader.before_discovery(), Purpose.RECOVERY, on_end)
            except (WorkerdError, OSError) as error:
                on_end(as_workerd_error(error))

    def _on_end(self, began: float, error: WorkerdError | None) -> None:
        if error:
            doubled = min(2 * self._pause, _LONGEST_PAUSE)
            self._pause = max(doubled, _PAUSE_PER_SECOND * (time.monotonic() - began))
        else:
            self._pause = _SHORTEST_PAUSE
        self._done(error)
