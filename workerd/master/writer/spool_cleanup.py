"""What becomes of a spool file that intake is done with: it is removed, kept or rejected."""

import math
import os
import time
from collections.abc import Callable
from functools import partial

from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.writer.file_thread import FileThread
from workerd.spool import claims, rejected
from workerd.spool.claims import Claimed
from workerd.spool.reading import journal_of, reject

_SWEEP_PERIOD = 1.0


class SpoolCleanup:
    def __init__(
        self,
        spool: str,
        mend: Callable[[], None],
        file_thread: FileThread,
        log: Log,
        metrics: Metrics,
    ) -> None:
        """`mend` asks for missing folders to be made again."""
        self._spool, self._mend, self._file_thread = spool, mend, file_thread
        self._log, self._metrics = log, metrics
        self._stuck: set[bytes] = set()
        self.sweep_at = 0.0
        self._kept = self._swept = 0  # batches with files to keep; and as of the last empty sweep
        self._sweeping = False

    def stored(self, clean: list[Claimed], faulty: list[Claimed]) -> None:
        """Call only once their commit is durable."""
        if clean:
            self._file_thread.add(partial(self._retire, clean))
        if faulty:
            self._file_thread.add(partial(self._reject, faulty))
        if any(file.keep for file in clean) or any(file.keep for file in faulty):
            self._kept += 1
            self.sweep_at = min(self.sweep_at, time.monotonic() + _SWEEP_PERIOD)

    def _retire(self, files: list[Claimed]) -> None:
        try:
            claims.retire(files)
        except FileNotFoundError as error:
            raise self._missing(error) from None

    def _reject(self, files: list[Claimed]) -> None:
        failure = None
        for file in files.copy():
            try:
                if os.path.exists(journal_of(file)) and os.path.lexists(file.path):
                    self._count(file.name, reject(self._spool, file))
                files.remove(file)
            except OSError as error:
                failure, file.data = error, None
        if failure:
            raise self._missing(failure) if isinstance(failure, FileNotFoundError) else failure

    def _missing(self, error: FileNotFoundError) -> OSError:
        self._mend()
        return OSError(str(error))

    def sweep_if_due(self) -> None:
        """Look at the kept files, for as long as there are any."""
        if time.monotonic() < self.sweep_at:
            return
        self.sweep_at = time.monotonic() + _SWEEP_PERIOD
        if self._swept > self._kept:
            self.sweep_at = math.inf
        elif not self._sweeping:
            self._sweeping = True
            self._file_thread.add(partial(self._sweep, self._kept))

    def _sweep(self, kept: int) -> None:
        began, staying = time.monotonic(), 1.0
        try:
            staying = claims.sweep_kept(self._spool)
        except FileNotFoundError:
            self._mend()
        if staying:  # only time spent in vain earns a rest, or removal could fall ever further back
            in_vain = staying * (time.monotonic() - began)
            self.sweep_at = began + max(_SWEEP_PERIOD, 50 * in_vain)
        else:
            self._swept = kept + 1
        self._sweeping = False

    def refuse(self, name: bytes, reason: str) -> None:
        """Take what can never be a job file out of `incoming/`."""
        source = os.fsencode(f"{self._spool}/incoming/") + name
        if name in self._stuck:
            return
        try:
            path = rejected.explain(self._spool, name, [f"{rejected.shown(name)}: {reason}"])
        except FileNotFoundError as error:
            raise self._missing(error) from None
        try:
            os.rename(source, path)
        except PermissionError:  # another user's folder: it stays, and is not tried again
            self._stuck.add(name)
        except OSError as error:
            os.unlink(path + rejected.REASON)
            if isinstance(error, FileNotFoundError):
                return
            raise
        self._count(name, reason)

    def _count(self, name: bytes, reason: str) -> None:
        self._metrics.rejected += 1
        self._log.warning("file rejected", file=rejected.shown(name), reason=reason)

    def stuck(self) -> set[bytes]:
        folder = os.fsencode(f"{self._spool}/incoming/")
        self._stuck = {name for name in self._stuck.copy() if os.path.lexists(folder + name)}
        return self._stuck.copy()
