"""After an upgrade: leave when no job runs, for the supervisor to start the new code."""

from collections.abc import Callable

from workerd.config.load import load_catalog
from workerd.core.errors import CatalogError
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log

_BETWEEN_LOOKS = 0.02
_BETWEEN_READS = 5.0  # of a catalog with a mistake


class Restart:
    def __init__(
        self, loop: Loop, log: Log, file: str, is_busy: Callable[[], bool], go: Callable[[], None]
    ) -> None:
        self._loop = loop
        self._log = log
        self._file = file
        self._is_busy = is_busy
        self._go = go
        self.waits_for = ""  # empty unless one has been asked for

    def request(self) -> None:
        if not self.waits_for:
            self._log.info("a restart is due, and comes when no job is running")
            self._look()

    def _look(self) -> None:
        self.waits_for = "a moment when no job is running"
        if self._is_busy():
            self._loop.later(_BETWEEN_LOOKS, self._look)
            return
        try:
            load_catalog(self._file)  # nobody is there to see a start fail
        except CatalogError as error:
            self.waits_for = f"a catalog without mistakes: {error.problems[0]}"
            self._loop.later(_BETWEEN_READS, self._look)
        else:
            self._go()
