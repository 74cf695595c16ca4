"""Threads that run side by side reach their steps in any order, so they cannot share a name."""

from __future__ import annotations

import threading

from workerd.api.steps.journal import shared_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from threading import Thread

    from workerd.core.steps import Key


class Threads:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By kind and name: the thread that used it last, and those that were alive then.
        self._last_uses: dict[tuple[str, str], tuple[Thread, list[Thread]]] = {}

    def note_use(self, key: Key) -> None:
        """Raises Fail unless the name's last use must have come before this one."""
        thread, main = threading.current_thread(), threading.main_thread()
        with self._lock:
            other, alive_then = self._last_uses.get(key[:2], (thread, []))
            if other is not thread:
                # The main thread starts and joins the others, so it is alive throughout.
                began_since = thread is main or thread not in alive_then
                has_ended = other is main or not other.is_alive()
                if not (began_since and has_ended):
                    raise shared_name(key, "threads")
            self._last_uses[key[:2]] = (thread, threading.enumerate())
