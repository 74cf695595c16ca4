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
from workerd.master import families, watch
from workerd.master.calls import Calls
from workerd.master.control import ControlServer
from workerd.master.dispatch import Dispatcher
from workerd.master.duties import Replies, Retention, Timers, Waits
from workerd.master.duty import Duty
from workerd.master.endpoint import Endpoint, listen
from workerd.master.intake import Intake
from workerd.master.janitor import Janitor
from workerd.master.keeper import Keeper
from workerd.master.ledger import Ledger
from workerd.master.log import Log
from workerd.master.loop import Loop
from workerd.master.mail import Call, Mailbox
from workerd.master.metrics import Metrics
from workerd.master.notify import Notifier
from workerd.master.pool import Done, Pool
from workerd.master.premises import Premises, secret_file
from workerd.master.reload import Reloader
from workerd.master.status import Status
from workerd.master.ticker import Ticker
from workerd.store import open_database

if TYPE_CHECKING:
    from workerd.master.cluster import Cluster
    from workerd.master.web import Web

_STALLED_AFTER = 30.0


class Master:
    def __init__(self, loader: Loader, notifier: Notifier, detached: bool) -> None:
        self.catalog = catalog = loader.catalog
        self._notifier = notifier
        self._failure: WorkerdError | None = None
        self._when_ready: list[Callable[[], object]] = []
        self._web: Web | None = None
        self._cluster: Cluster | None = None

        self._premises = Premises(catalog)
        server = (
            listen(catalog.metrics.listen, "metrics.listen") if catalog.metrics.listen else None
        )
        self.log = log = Log(catalog.log, f"{catalog.state}/workerd.log" if detached else "")
        self.loop = loop = Loop()
        self.metrics = metrics = Metrics()
        self.pool = Pool(loop, log, metrics, [self._premises.workers_lock])
        self.pool.fence = Fence() if catalog.store else None
        self._mailbox = Mailbox()
        self.pool.crew = self._dispatcher = Dispatcher(
            self.pool, self._mailbox, Ledger(log, metrics), catalog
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
        self._make_keeper()
        self._control = ControlServer(loop, catalog.state, self._on_call)
        metrics.sources += [
            lambda: families.pool_families(self.pool),
            lambda: families.work_families(metrics, self.catalog),
            lambda: families.store_families(self.catalog),
            lambda: self._ticker.families(self.catalog),
            lambda: families.health_families(status.health(), log.dropped),
        ]
        if server:
            Endpoint(loop, server, metrics, status.health)
        loop.on_signal(signal.SIGTERM, self.stop)
        loop.on_signal(signal.SIGINT, self.stop)
        loop.on_signal(signal.SIGHUP, self._reloader.request)
        loop.on_signal(signal.SIGUSR1, log.reopen)

    def _make_keeper(self) -> None:
        catalog, loop, log, metrics = self.catalog, self.loop, self.log, self.metrics
        self._janitor, waits = Janitor(), Waits()
        repair, locks = self._premises.repair_spool, [self._premises.workers_lock]
        self._intake = Intake(catalog, repair, self._janitor, log, metrics, locks)
        self._replies = Replies(catalog.spool, self._janitor)
        self._ticker = Ticker()
        duties: list[Duty] = [
            self._ticker,
            Timers(),
            Retention(self._janitor),
            self._replies,
            waits,
        ]
        db, home = open_database(catalog, write=True), self._premises.home
        if fence := self.pool.fence:
            from workerd.master import cluster

            cluster.check_store(catalog, db)
            self._cluster = cluster.Cluster(
                catalog, home, fence, loop, log, metrics, self._mailbox, self._dispatcher, waits
            )
            duties.append(self._cluster)
        self._keeper = Keeper(
            db,
            catalog,
            home,
            self._mailbox,
            (self._intake, Calls(loop, waits), duties),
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
            self._control.close()
            if self._web:
                self._web.close()
            self.pool.close()
            deadline = time.monotonic() + 1
            while self.loop.children and time.monotonic() < deadline and not self.pool.workers:
                self.loop.turn(deadline)
            processes.end_children()
            self._premises.release()
            self.log.flush()

    def _settled(self) -> bool:
        return self.pool.ready and not self.pool.stopping and (not self._web or self._web.ready)

    def _finish(self) -> None:
        if self._keeper.thread.is_alive():
            self._dispatcher.urgent = True
            self._dispatcher.step()
            self._replies.closing = self._keeper.stopping = True
            self._mailbox.ring()
            self._keeper.thread.join(10)
            self._janitor.finish(10)
        if self._cluster:
            self._cluster.stop()
        if self._keeper.thread.is_alive():
            cause = self._keeper.problem or "it does not answer"
            raise WorkerdError(
                f"the last outcomes were not stored, so those jobs run again: {cause}"
            )
        if self._failure:
            raise self._failure
        self.log.info("workerd stopped")

    def _load(self, loader: Loader, done: Done) -> None:
        loader.catalog.outbound.secret_file = secret_file(loader.catalog)
        if loader.catalog.http and not self._web:
            from workerd.master.web import Web  # a plain catalog does not pay for it

            on_failure = None if self._status.ready else self._on_started
            self._web = web = Web(self.loop, self.log, self._premises.workers_lock, on_failure)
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
                self._cluster.start(self._status.details)
            self._keeper.thread.start()
            self._mailbox.ring()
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
        return time.monotonic() - (self._keeper.busy_since or math.inf) > seconds

    def _store_problem(self) -> str:
        return (
            self._keeper.problem
            or (self._cluster.problem if self._cluster else "")
            or "a write hangs" * self._stalled(_STALLED_AFTER)
        )

    def _spool_problem(self) -> str:
        return self._intake.problem or self._replies.problem or self._janitor.problem

    def _on_reloaded(self, waiting: list[Done], error: WorkerdError | None) -> None:
        if self._web:
            (self._web.discard if error else self._web.apply)()
        if error:
            self.log.error("reload failed; the old catalog and code go on", error=str(error))
        else:
            assert self.pool.template
            self.catalog = self._dispatcher.catalog = self._keeper.catalog = (
                self.pool.template.catalog
            )
            self._mailbox.ring()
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
        self._ticker.open = False
        if self._cluster:
            self._cluster.open = False
        if not again:
            seconds = self.catalog.pool.stop_timeout
            self.log.info("stopping", running=sum(bool(each.jobs) for each in self.pool.workers))
            self._notifier.stopping(seconds)
            self.pool.stop()
            self.loop.later(seconds, self.stop)
        if again or now:
            for worker in self.pool.workers:
                for ticket in list(worker.jobs.values()):
                    watch.end(worker, worker.run_of(ticket), Ending.INTERRUPTED)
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
