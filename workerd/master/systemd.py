"""Tell systemd how the daemon is doing."""

import faulthandler
import os
import time
from collections.abc import Callable

from workerd.core.errors import printable
from workerd.master.loop import Loop

_LONGEST_PAUSE = 10.0  # between two pulses


class Notifier:
    def __init__(self) -> None:
        self._notifier = None
        self.watchdog = 0.0  # seconds; 0 if there is none
        if os.environ.get("NOTIFY_SOCKET"):
            from sdnotify import SystemdNotifier

            self._notifier = SystemdNotifier()
            if self._notifier.socket:
                self._notifier.socket.settimeout(1)  # it would block for ever on a full socket
            if os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid()):
                self.watchdog = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6
            if self.watchdog:
                faulthandler.enable()  # its ABRT then shows in the journal where each thread hung
        for name in ("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"):
            os.environ.pop(name, None)

    def send(self, *lines: str, status: str = "") -> None:
        if self._notifier:
            # sdnotify drops a whole message, READY too, for one character outside Latin-1.
            text = printable(status[:1000]).encode("ascii", "backslashreplace").decode()
            self._notifier.notify("\n".join([*lines, f"STATUS={text}"] if text else lines))

    def reloading(self) -> None:
        self.send(
            "RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}", status="reloading"
        )

    def stopping(self, seconds: float) -> None:
        """`seconds` is how long running jobs may take."""
        extension = f"EXTEND_TIMEOUT_USEC={int((seconds + 30) * 1e6)}"
        self.send("STOPPING=1", extension, status="waiting for running jobs")

    def pulse(self, loop: Loop, hangs: Callable[[float], bool], status: Callable[[], str]) -> None:
        """Feed the watchdog from now on, except while a write `hangs` for so many seconds.

        A store that fails is retried; only one that hangs is worth a restart.
        """
        if self._notifier:
            if self.watchdog and not hangs(self.watchdog / 3):
                self.send("WATCHDOG=1", status=status())
            else:
                self.send(status=status())
            pause = min(self.watchdog / 3, _LONGEST_PAUSE) if self.watchdog else _LONGEST_PAUSE
            loop.later(pause, lambda: self.pulse(loop, hangs, status))
