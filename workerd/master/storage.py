"""The writer with its parts, as the loop sees them: it makes, starts, watches and stops them."""

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError
from workerd.linux.fence import Fence
from workerd.master.channel import Channel
from workerd.master.locks import Locks
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.pools.dispatch import Dispatcher
from workerd.master.writer.calls import Calls
from workerd.master.writer.file_thread import FileThread
from workerd.master.writer.intake import Intake
from workerd.master.writer.job_steps import JobSteps
from workerd.master.writer.no_intake import NoIntake
from workerd.master.writer.part import Part
from workerd.master.writer.replies import Replies
from workerd.master.writer.retention import Retention
from workerd.master.writer.scheduler import Scheduler
from workerd.master.writer.timers import Timers
from workerd.master.writer.waits import Waits
from workerd.master.writer.writer import Parts, Writer
from workerd.store import open_database

if TYPE_CHECKING:
    from workerd.master.cluster.membership import Cluster

_HANGS_AFTER = 30.0
_TIME_TO_STOP = 10.0  # for each thread


class Storage:
    def __init__(
        self,
        catalog: Catalog,
        locks: Locks,
        fence: Fence | None,
        loop: Loop,
        log: Log,
        metrics: Metrics,
        channel: Channel,
        dispatcher: Dispatcher,
    ) -> None:
        """Only a host that shares its store has a `fence`."""
        self._channel = channel
        self._file_thread = FileThread()
        self.intake: Intake | NoIntake = NoIntake()
        if catalog.spool:
            self.intake = Intake(catalog, locks.repair_spool, self._file_thread, log, metrics)
        self._replies = Replies(catalog, self._file_thread)
        self.scheduler = Scheduler()
        waits = Waits()
        others: list[Part] = [self.scheduler, Timers(), Retention(self._file_thread), waits]
        if catalog.spool:
            others.append(self._replies)
        db = open_database(catalog, write=True)
        deliver = dispatcher.deliver
        self._cluster: Cluster | None = None
        if fence:
            from workerd.master.cluster import membership

            self._cluster = membership.Cluster(
                catalog, db, locks.host_id, fence, loop, log, metrics, channel, dispatcher, waits
            )
            others += self._cluster.parts
            deliver = self._cluster.deliver
        job_steps = JobSteps(channel, loop, dispatcher.steps.answer)
        parts = Parts(self.intake, Calls(loop, waits), job_steps, others)
        self.writer = Writer(db, catalog, locks.host_id, channel, parts, loop, log, deliver)

    def start(self, status: Callable[[], dict[str, Any]]) -> None:
        """Other hosts are shown this one's `status`."""
        if self._cluster:
            self._cluster.start(status, self.writer)
        self.writer.thread.start()
        self._channel.ring()

    @property
    def is_running(self) -> bool:
        return self.writer.thread.is_alive()

    def drain(self) -> None:
        """Take in no more jobs. Outcomes are still stored."""
        self.intake.open = False
        self.scheduler.open = False
        if self._cluster:
            self._cluster.drain()

    def stop(self) -> None:
        """Raises if what the writer was last given could not be stored."""
        if self.is_running:
            self._replies.closing = True
            self.writer.stopping = True
            self._channel.ring()
            self.writer.thread.join(_TIME_TO_STOP)
            self._file_thread.finish(_TIME_TO_STOP)
        if self._cluster:
            self._cluster.stop()
        if self.is_running:
            cause = self.writer.problem or "it does not answer"
            raise WorkerdError(
                f"the last outcomes were not stored, so those jobs run again: {cause}"
            )

    def is_busy_for(self, seconds: float) -> bool:
        return time.monotonic() - (self.writer.busy_since or math.inf) > seconds

    def store_problem(self) -> str:
        if problem := self.writer.problem or (self._cluster and self._cluster.problem):
            return problem
        return "a write hangs" if self.is_busy_for(_HANGS_AFTER) else ""

    def spool_problem(self) -> str:
        return self.intake.problem or self._replies.problem or self._file_thread.problem
