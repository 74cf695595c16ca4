"""File work that no job should wait for, in a thread of its own."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue


class Janitor:
    def __init__(self) -> None:
        self.problem = ""
        self._chores: SimpleQueue[Callable[[], object]] = SimpleQueue()
        threading.Thread(target=self._work, name="janitor", daemon=True).start()

    @property
    def backlog(self) -> int:
        return self._chores.qsize()

    def add(self, chore: Callable[[], object]) -> None:
        """A chore that fails is tried again, so it must be safe to repeat."""
        self._chores.put(chore)

    def _work(self) -> None:
        failing = set()
        while True:
            chore = self._chores.get()
            try:
                chore()
            except FileNotFoundError:  # done already, or the spool was deleted
                pass
            except OSError as error:
                failing.add(chore)
                self.problem = f"the spool cannot be tidied: {error}"
                self._chores.put(chore)
                time.sleep(0.5 / len(failing))
                continue
            failing.discard(chore)
            if not failing:
                self.problem = ""

    def finish(self, seconds: float) -> None:
        done = threading.Event()
        self.add(done.set)
        done.wait(seconds)
