"""What becomes of a spool file that intake is done with: it is removed, kept or rejected."""

import os
from collections.abc import Callable
from functools import partial

from workerd.core.validate import Validator
from workerd.linux.files import exists
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.writer.file_thread import FileThread
from workerd.spool import claims, journal, missing_names, rejected
from workerd.spool.claims import Claimed

_SWEEP_PERIOD = 1.0
_SWEPT_A_SECOND = 4000  # kept files; the more of them stay, the rarer the sweeps


class SpoolCleanup:
    """Its public methods are for the writer's thread, and its chores run in the file thread."""

    def __init__(
        self,
        spool: str,
        mend: Callable[[], None],
        file_thread: FileThread,
        log: Log,
        metrics: Metrics,
    ) -> None:
        """`mend` asks for missing folders to be made again."""
        self._spool = spool
        self._mend = mend
        self._file_thread = file_thread
        self._log = log
        self._metrics = metrics
        self._stuck: set[bytes] = set()
        # The file thread's own:
        self._validator: Validator | None = None
        self._will_sweep = False
        file_thread.add(self._plan_sweep)

    def retire(self, files: list[Claimed]) -> None:
        """Their jobs are stored, and the commit is durable."""
        if files:
            self._file_thread.add(partial(self._retire, files))

    def reject(self, files: list[Claimed]) -> None:
        """Their good jobs are stored, and the bad ones are in their journals."""
        if files:
            self._file_thread.add(partial(self._reject, files))

    def use_catalog(self, validator: Validator) -> None:
        self._file_thread.add(partial(self._use_catalog, validator))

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
        self._metrics.refusals.append((rejected.shown(name), reason))

    def stuck(self) -> set[bytes]:
        folder = os.fsencode(f"{self._spool}/incoming/")
        self._stuck = {name for name in self._stuck.copy() if os.path.lexists(folder + name)}
        return self._stuck.copy()

    def _count(self, name: bytes, reason: str) -> None:
        self._metrics.rejected += 1
        self._log.warning("file rejected", file=rejected.shown(name), reason=reason)

    def _missing(self, error: FileNotFoundError) -> OSError:
        self._mend()
        return OSError(str(error))

    # Chores

    def _retire(self, files: list[Claimed]) -> None:
        try:
            claims.retire(files)
        except FileNotFoundError as error:
            raise self._missing(error) from None
        if any(file.keep for file in files):
            self._plan_sweep()

    def _reject(self, files: list[Claimed]) -> None:
        failure = None
        for file in files.copy():
            file.data = None  # it may be held for long, if this fails
            try:
                if exists(journal.path_of(file)) and exists(file.path):
                    self._reject_one(file)
                files.remove(file)
            except OSError as error:
                failure = error
        if isinstance(failure, FileNotFoundError):
            raise self._missing(failure)
        if failure:
            raise failure

    def _reject_one(self, file: Claimed) -> None:
        name, reason = journal.reject(self._spool, file)
        self._count(file.name, reason)
        if file.keep:
            self._plan_sweep()
        self._take_in_if_known(name)  # the name may have come since the file was read

    def _use_catalog(self, validator: Validator) -> None:
        self._validator = validator
        for name in missing_names.noted_files(self._spool):
            self._take_in_if_known(name)

    def _take_in_if_known(self, name: str) -> None:
        if self._validator and missing_names.take_in_if_known(self._spool, name, self._validator):
            self._log.info("file taken in again", file=rejected.shown(os.fsencode(name)))

    def _plan_sweep(self, seconds: float = _SWEEP_PERIOD) -> None:
        if not self._will_sweep:
            self._will_sweep = True
            self._file_thread.later(seconds, self._sweep)

    def _sweep(self) -> None:
        """Look at the kept files, for as long as there are any."""
        try:
            staying = claims.sweep_kept(self._spool)
        except FileNotFoundError:
            self._mend()
            staying = 1
        self._will_sweep = False
        if staying:
            self._plan_sweep(max(_SWEEP_PERIOD, staying / _SWEPT_A_SECOND))
