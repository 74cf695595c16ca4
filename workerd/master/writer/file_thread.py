"""File work that no job should wait for, in a thread of its own."""

import contextlib
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

Chore = Callable[[], object]
_RETRY_PERIOD = 0.5
_FAILURES_A_CHORE = 256  # failing chores hold up no others, but must not pile up for ever


class FileThread:
    def __init__(self) -> None:
        self.problem = ""
        self._chores: SimpleQueue[Chore] = SimpleQueue()
        self._failing: list[Chore] = []
        threading.Thread(target=self._work, name="file_thread", daemon=True).start()

    @property
    def backlog(self) -> int:
        return self._chores.qsize() + len(self._failing) // _FAILURES_A_CHORE

    def add(self, chore: Chore) -> None:
        """A chore that fails is tried again, so it must be safe to repeat."""
        self._chores.put(chore)

    def _work(self) -> None:
        retry_at = 0.0
        while True:
            with contextlib.suppress(Empty):
                chore = self._chores.get(timeout=_RETRY_PERIOD if self._failing else None)
                if not self._attempt(chore):
                    self._failing.append(chore)
            if self._failing and (began := time.monotonic()) >= retry_at:
                self._failing = [chore for chore in self._failing if not self._attempt(chore)]
                retry_at = began + max(_RETRY_PERIOD, 20 * (time.monotonic() - began))
            if not self._failing:
                self.problem = ""

    def _attempt(self, chore: Chore) -> bool:
        try:
            chore()
        except FileNotFoundError:  # done already, or the spool was deleted
            pass
        except Exception as error:  # whatever it is, the other chores must go on
            self.problem = f"the spool cannot be tidied: {error}"
            return False
        return True

    def finish(self, seconds: float) -> None:
        done = threading.Event()
        self.add(done.set)
        done.wait(seconds)
