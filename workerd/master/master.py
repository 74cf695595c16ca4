"""The master: it wires the parts together, and starts, reloads and stops them."""

import math
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import workerd
from workerd.config.load import Loader
from workerd.core.attempt import Ending
from workerd.core.errors import WorkerdError
from workerd.linux import processes
from workerd.linux.fence import Fence
from workerd.master.channel import Call, Channel
from workerd.master.control import ControlServer
from workerd.master.locks import Locks, secret_file
from workerd.master.loop import Loop
from workerd.master.monitoring import metric_definitions
from workerd.master.monitoring.attempt_stats import AttemptStats
from workerd.master.monitoring.endpoint import Endpoint, listen
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.monitoring.status import Status
from workerd.master.pools import deadlines
from workerd.master.pools.dispatch import Dispatcher
from workerd.master.pools.pool import Done, Pool
from workerd.master.reload import Reloader
from workerd.master.systemd import Notifier
from workerd.master.writer.calls import Calls
from workerd.master.writer.file_thread import FileThread
from workerd.master.writer.intake import Intake
from workerd.master.writer.no_intake import NoIntake
from workerd.master.writer.replies import Replies
from workerd.master.writer.retention import Retention
from workerd.master.writer.scheduler import Scheduler
from workerd.master.writer.step import Step
from workerd.master.writer.timers import Timers
from workerd.master.writer.waits import Waits
from workerd.master.writer.writer import Writer
from workerd.protocol import control
from workerd.store import open_database

if TYPE_CHECKING:
    from workerd.master.cluster.membership import Cluster
    from workerd.master.web_process import Web

_STALLED_AFTER = 30.0


class Master:
    def __init__(self, loader: Loader, notifier: Notifier, detached: bool) -> None:
        self.catalog = catalog = loader.catalog
        self._notifier = notifier
        self._failure: WorkerdError | None = None
        self._when_ready: list[Callable[[], object]] = []
        self._web: Web | None = None
        self._cluster: Cluster | None = None

        self._locks = Locks(catalog)
        server = (
            listen(catalog.metrics.listen, "metrics.listen") if catalog.metrics.listen else None
        )
        self.log = log = Log(catalog.log, f"{catalog.state}/workerd.log" if detached else "")
        self.loop = loop = Loop()
        self.metrics = metrics = Metrics()
        self.pool = Pool(loop, log, metrics, [self._locks.workers_lock])
        self.pool.fence = Fence() if catalog.store else None
        self._channel = Channel()
        self.pool.crew = self._dispatcher = Dispatcher(
            self.pool, self._channel, AttemptStats(log, metrics), catalog
        )
        self._status = status = Status(
            catalog.host,
            self.pool,
            metrics,
            lambda: self._intake.lingering(),
            {
                "store": self._store_problem,
                "spool": self._spool_problem,
                "log": lambda: log.problem,
            },
        )
        self._load(loader, self._on_started)  # first: the task code is imported meanwhile
        self._reloader = Reloader(catalog, loop, self.pool, notifier, self._load, self._on_reloaded)
        self._make_writer()
        self._control = ControlServer(loop, catalog.state, self._on_call)
        metrics.sources += [
            lambda: metric_definitions.pool_families(self.pool),
            lambda: metric_definitions.work_families(metrics, self.catalog),
            lambda: metric_definitions.store_metrics(self.catalog),
            lambda: self._scheduler.metrics(self.catalog),
            lambda: metric_definitions.health_families(status.health(), log.dropped),
        ]
        self._sockets = [self._control]
        if not catalog.spool:
            self._sockets.append(
                ControlServer(loop, catalog.state, self._on_call, control.FOR_TASKS)
            )
        if server:
            Endpoint(loop, server, metrics, status.health)
        loop.on_signal(signal.SIGTERM, self.stop)
        loop.on_signal(signal.SIGINT, self.stop)
        loop.on_signal(signal.SIGHUP, self._reloader.request)
        loop.on_signal(signal.SIGUSR1, log.reopen)

    def _make_writer(self) -> None:
        catalog, loop, log, metrics = self.catalog, self.loop, self.log, self.metrics
        self._file_thread, waits = FileThread(), Waits()
        self._intake: Intake | NoIntake = NoIntake()
        if catalog.spool:
            repair = self._locks.repair_spool
            self._intake = Intake(catalog, repair, self._file_thread, log, metrics)
        self._replies = Replies(catalog, self._file_thread)
        self._scheduler = Scheduler()
        steps: list[Step] = [
            self._scheduler,
            Timers(),
            Retention(self._file_thread),
            waits,
        ]
        if catalog.spool:
            steps.append(self._replies)
        db, host_id = open_database(catalog, write=True), self._locks.host_id
        if fence := self.pool.fence:
            from workerd.master.cluster.membership import Cluster

            self._cluster = Cluster(
                catalog,
                db,
                host_id,
                fence,
                loop,
                log,
                metrics,
                self._channel,
                self._dispatcher,
                waits,
            )
            steps += self._cluster.steps
        self._writer = Writer(
            db,
            catalog,
            host_id,
            self._channel,
            (self._intake, Calls(loop, waits), steps),
            loop,
            log,
            (self._cluster or self._dispatcher).deliver,
        )

    def serve(self, on_ready: Callable[[], object]) -> None:
        self._when_ready += [self._announce, on_ready]
        try:
            while not (self.pool.stopping and not self.pool.workers):
                self.loop.turn(self._dispatcher.step())
                while self._when_ready and self._settled():
                    self._when_ready.pop(0)()
            self._finish()
        finally:
            for socket in self._sockets:
                socket.close()
            if self._web:
                self._web.close()
            self.pool.close()
            deadline = time.monotonic() + 1
            while self.loop.children and time.monotonic() < deadline and not self.pool.workers:
                self.loop.turn(deadline)
            processes.end_children()
            self._locks.release()
            self.log.flush()

    def _settled(self) -> bool:
        return self.pool.ready and not self.pool.stopping and (not self._web or self._web.ready)

    def _finish(self) -> None:
        if self._writer.thread.is_alive():
            self._dispatcher.urgent = True
            self._dispatcher.step()
            self._replies.closing = self._writer.stopping = True
            self._channel.ring()
            self._writer.thread.join(10)
            self._file_thread.finish(10)
        if self._cluster:
            self._cluster.stop()
        if self._writer.thread.is_alive():
            cause = self._writer.problem or "it does not answer"
            raise WorkerdError(
                f"the last outcomes were not stored, so those jobs run again: {cause}"
            )
        if self._failure:
            raise self._failure
        self.log.info("workerd stopped")

    def _load(self, loader: Loader, done: Done) -> None:
        loader.catalog.outbound.secret_file = secret_file(loader.catalog)
        if loader.catalog.http and not self._web:
            from workerd.master.web_process import Web  # a plain catalog does not pay for it

            on_failure = None if self._status.ready else self._on_started
            self._web = web = Web(self.loop, self.log, self._locks.workers_lock, on_failure)
            self._status.checks["http"] = lambda: web.problem
        if self._web:
            self._web.prepare(loader.catalog)
        self.pool.load(loader, done)

    def _on_started(self, error: WorkerdError | None) -> None:
        if error:
            self._failure = None if self.pool.stopping else error
            self.pool.stop()
        elif not self.pool.stopping:
            if self._cluster:
                self._cluster.start(self._status.details, self._writer)
            self._writer.thread.start()
            self._channel.ring()
            if self._web:
                self._web.apply()

    def _announce(self) -> None:
        self._status.ready = True
        spool, version = self.catalog.spool, workerd.__version__
        self.log.info(
            "workerd is ready",
            version=version,
            pid=os.getpid(),
            workers=self.pool.target,
            spool=spool,
        )
        self._notifier.send("READY=1", status=self._status.summary())
        self._notifier.pulse(self.loop, self._stalled, self._status.summary)

    def _stalled(self, seconds: float) -> bool:
        return time.monotonic() - (self._writer.busy_since or math.inf) > seconds

    def _store_problem(self) -> str:
        return (
            self._writer.problem
            or (self._cluster.problem if self._cluster else "")
            or "a write hangs" * self._stalled(_STALLED_AFTER)
        )

    def _spool_problem(self) -> str:
        return self._intake.problem or self._replies.problem or self._file_thread.problem

    def _on_reloaded(self, waiting: list[Done], error: WorkerdError | None) -> None:
        if self._web:
            (self._web.discard if error else self._web.apply)()
        if error:
            self.log.error("reload failed; the old catalog and code go on", error=str(error))
        else:
            assert self.pool.template
            self.catalog = self._dispatcher.catalog = self._writer.catalog = (
                self.pool.template.catalog
            )
            self._channel.ring()
            self.log.reopen(self.catalog.log)
            self.log.info("reloaded")
        if not self.pool.stopping:
            self._notifier.send("READY=1", status=self._status.summary())
        for done in waiting:
            if error:
                done(error)
            else:
                self._when_ready.append(partial(done, None))

    def stop(self, now: bool = False) -> None:
        """Drain. A second call, or the end of `stop_timeout`, cuts running jobs off."""
        again, self._intake.open = self.pool.stopping, False
        self._scheduler.open = False
        if self._cluster:
            self._cluster.drain()
        if not again:
            seconds = self.catalog.pool.stop_timeout
            self.log.info("stopping", running=sum(bool(each.jobs) for each in self.pool.workers))
            self._notifier.stopping(seconds)
            self.pool.stop()
            self.loop.later(seconds, self.stop)
        if again or now:
            for worker in self.pool.workers:
                for ticket in list(worker.jobs.values()):
                    deadlines.end(worker, worker.run_of(ticket), Ending.INTERRUPTED)
                if now or not worker.jobs:
                    worker.kill()

    def _on_call(self, call: Call) -> None:
        if call.op == "status":
            call.answer(self._status.details(), None)
        elif call.op == "totals":
            call.answer(self.metrics.totals(), None)
        elif call.op == "reload":
            self._reloader.request(partial(call.answer, None))
        elif call.op == "stop":
            if call.args["now"] or not self.pool.stopping:
                self.stop(call.args["now"])
            call.answer(os.getpid(), None)
        elif call.op == "scale":
            self.pool.scale(call.args["size"])
            self._when_ready.append(partial(call.answer, None, None))
        else:
            self._dispatcher.mail.calls.append(call)
            self._dispatcher.urgent = True
