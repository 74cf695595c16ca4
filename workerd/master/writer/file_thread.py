"""File work that no job should wait for, in a thread of its own."""

import contextlib
import heapq
import itertools
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

_RETRY_PAUSE = 0.5
# Past either, intake waits, so that chores cannot pile up for ever.
_MOST_WAITING = 16
_MOST_FAILING = 4096


class Chore:
    """Only the file thread changes it."""

    __slots__ = ("done", "result", "work")

    def __init__(self, work: Callable[[], object]) -> None:
        self.work = work
        self.result: object = None
        self.done = False


class FileThread:
    def __init__(self) -> None:
        self.problem = ""
        self._chores: SimpleQueue[Chore] = SimpleQueue()
        self._timed: list[tuple[float, int, Chore]] = []
        self._order = itertools.count()
        self._failing: set[Chore] = set()
        threading.Thread(target=self._work, name="file_thread", daemon=True).start()

    @property
    def is_behind(self) -> bool:
        return self._chores.qsize() > _MOST_WAITING or len(self._failing) > _MOST_FAILING

    def add(self, work: Callable[[], object]) -> Chore:
        """Work that fails is tried again after the rest, so it must be safe to repeat."""
        chore = Chore(work)
        self._chores.put(chore)
        return chore

    def later(self, seconds: float, work: Callable[[], object]) -> None:
        """Only a chore may call this."""
        self._put_off(seconds, Chore(work))

    def _put_off(self, seconds: float, chore: Chore) -> None:
        heapq.heappush(self._timed, (time.monotonic() + seconds, next(self._order), chore))

    def _work(self) -> None:
        while True:
            timeout = max(self._timed[0][0] - time.monotonic(), 0) if self._timed else None
            with contextlib.suppress(Empty):
                self._attempt(self._chores.get(timeout=timeout))
            if self._timed and self._timed[0][0] <= time.monotonic():
                self._attempt(heapq.heappop(self._timed)[-1])

    def _attempt(self, chore: Chore) -> None:
        try:
            with contextlib.suppress(FileNotFoundError):  # done already, or the spool was deleted
                chore.result = chore.work()
        except Exception as error:  # whatever it is, the other chores must go on
            self.problem = f"the spool cannot be tidied: {error}"
            self._failing.add(chore)
            self._put_off(_RETRY_PAUSE, chore)
            return
        chore.done = True
        self._failing.discard(chore)
        if not self._failing:
            self.problem = ""

    def finish(self, seconds: float) -> None:
        done = threading.Event()
        self.add(done.set)
        done.wait(seconds)
