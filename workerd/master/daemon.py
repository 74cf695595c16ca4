"""The master: it wires the parts together, and starts, reloads and stops them."""

import gc
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from setproctitle import setproctitle, setthreadtitle

import workerd
from workerd.account import become_user
from workerd.config.load import Loader
from workerd.core.attempt import Ending
from workerd.core.errors import WorkerdError
from workerd.linux import libc, processes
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
from workerd.master.ticker import Ticker
from workerd.spool.pickup import ignore_lease_breaks
from workerd.store import open_database

if TYPE_CHECKING:
    from workerd.master.cluster import Cluster
    from workerd.master.web import Web

_NEED_A_RESTART = ("spool", "submitters", "state", "store", "user", "host", "metrics.listen")
_STALLED_AFTER = 30.0


class Master:
    def __init__(self, loader: Loader, notifier: Notifier, detached: bool) -> None:
        self.catalog = catalog = loader.catalog
        self._notifier = notifier
        self._ready = False
        self._failure: WorkerdError | None = None
        self._when_ready: list[Callable[[], object]] = []
        self._reloads: list[Done] = []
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
        self._mailbox = Mailbox()
        self.pool.crew = self._dispatcher = Dispatcher(
            self.pool, self._mailbox, Ledger(log, metrics), catalog
        )
        self._load(loader, self._on_started)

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
        if db.shared:
            from workerd.master import cluster

            cluster.check_store(catalog, db)
            self._cluster = cluster.Cluster(
                catalog, home, loop, log, metrics, self._mailbox, self._dispatcher, waits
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
        self._control = ControlServer(loop, catalog.state, self._on_call)
        metrics.sources += [
            lambda: families.pool_families(self.pool),
            lambda: families.work_families(metrics, self.catalog),
            lambda: families.store_families(self.catalog),
            lambda: self._ticker.families(self.catalog),
            lambda: families.health_families(self.health(), log.dropped),
        ]
        if server:
            Endpoint(loop, server, metrics, self.health)
        loop.on_signal(signal.SIGTERM, self.stop)
        loop.on_signal(signal.SIGINT, self.stop)
        loop.on_signal(signal.SIGHUP, partial(self.reload, lambda _: None))
        loop.on_signal(signal.SIGUSR1, log.reopen)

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

            on_failure = None if self._ready else self._on_started
            self._web = Web(self.loop, self.log, self._premises.workers_lock, on_failure)
        if self._web:
            self._web.prepare(loader.catalog)
        self.pool.load(loader, done)

    def _on_started(self, error: WorkerdError | None) -> None:
        if error:
            self._failure = None if self.pool.stopping else error
            self.pool.stop()
        elif not self.pool.stopping:
            if self._cluster:
                self._cluster.start(self._status)
            self._keeper.thread.start()
            self._mailbox.ring()
            if self._web:
                self._web.apply()

    def _announce(self) -> None:
        self._ready = True
        spool, version = self.catalog.spool, workerd.__version__
        self.log.info(
            "workerd is ready",
            version=version,
            pid=os.getpid(),
            workers=self.pool.target,
            spool=spool,
        )
        self._notifier.send("READY=1", status=self._summary())
        if self._notifier.active:
            self._pulse()

    def _pulse(self) -> None:
        """A store that fails is retried; only one that hangs is worth a restart."""
        watchdog = self._notifier.watchdog
        period = min(watchdog / 3, 10) if watchdog else 10
        alive = watchdog and not self._stalled(watchdog / 3)
        self._notifier.send(*["WATCHDOG=1"] * bool(alive), status=self._summary())
        self.loop.later(period, self._pulse)

    def _stalled(self, seconds: float) -> bool:
        return time.monotonic() - (self._keeper.busy_since or math.inf) > seconds

    def _summary(self) -> str:
        problems = "; ".join(filter(None, self.health().values()))
        busy = sum(bool(worker.jobs) for worker in self.pool.workers if not worker.callbacks)
        ended = sum(self.metrics.attempts.values())
        failed = ended - sum(
            n for (_, end), n in self.metrics.attempts.items() if end in ("succeeded", "yielded")
        )
        summary = (
            f"{busy} of {self.pool.target} workers busy; {ended:,} attempts, {failed:,} failed"
        )
        return f"{summary}; {problems}" if problems else summary

    def health(self) -> dict[str, str]:
        """By part, what is wrong with it; empty if nothing is."""
        serving = self._ready and not self.pool.stopping
        return {
            "store": self._keeper.problem
            or (self._cluster.problem if self._cluster else "")
            or "a write hangs" * self._stalled(_STALLED_AFTER),
            "spool": self._intake.problem or self._replies.problem or self._janitor.problem,
            "pool": self.pool.problem if serving else "stopping" if self._ready else "starting",
            "log": self.log.problem,
            **({"http": self._web.problem} if self._web else {}),
        }

    def reload(self, done: Done) -> None:
        """Requests that come while code is loading share one more reload, after it."""
        self._reloads.append(done)
        if len(self._reloads) == 1:
            self._reload_when_free()

    def _reload_when_free(self) -> None:
        if self.pool.loading:
            self.loop.later(0.02, self._reload_when_free)
            return
        waiting, self._reloads = self._reloads, []
        try:
            if self.pool.stopping:
                raise WorkerdError("the daemon is stopping")
            self._notifier.reloading()
            loader = Loader(self.catalog.file)
            for key in _NEED_A_RESTART:
                if attrgetter(key)(loader.catalog) != attrgetter(key)(self.catalog):
                    raise WorkerdError(f"{key} has changed, which takes a restart, not a reload")
            self._load(loader, partial(self._on_reloaded, waiting))
        except WorkerdError as error:
            self._on_reloaded(waiting, error)
        except OSError as error:
            self._on_reloaded(waiting, WorkerdError(str(error)))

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
            self._notifier.send("READY=1", status=self._summary())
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
            extension = f"EXTEND_TIMEOUT_USEC={int((seconds + 30) * 1e6)}"
            self._notifier.send("STOPPING=1", extension, status="waiting for running jobs")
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
            call.answer(self._status(), None)
        elif call.op == "totals":
            call.answer(self.metrics.totals(), None)
        elif call.op == "reload":
            self.reload(partial(call.answer, None))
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

    def _status(self) -> dict[str, Any]:
        now = time.monotonic()
        workers = [
            {
                "pid": worker.pid,
                "state": "busy" if worker.jobs else "idle" if worker.ready else "starting",
                "job": worker.head.id if worker.jobs else None,
                "task": worker.head.task if worker.jobs else None,
                "running": len(worker.jobs) if worker.sharing else min(len(worker.jobs), 1),
                "seconds": round(now - worker.since, 3),
                "jobs_done": worker.done,
                "memory": processes.resident_bytes(worker.pid),
            }
            for worker in self.pool.workers
            if worker.pid and not worker.callbacks and (worker.jobs or not worker.retiring)
        ]
        return {
            "pid": os.getpid(),
            "version": workerd.__version__,
            "host": self.catalog.host,
            "state": "stopping" if self.pool.stopping else "ready" if self._ready else "starting",
            "problems": {part: problem for part, problem in self.health().items() if problem},
            "workers": workers,
            "workers_target": self.pool.target,
            "lingering": self._intake.lingering(),
        }


def run(
    file: str,
    detached: bool = False,
    on_ready: Callable[[], object] = lambda: None,
    load: Callable[[str], Loader] = Loader,
) -> None:
    """Be the daemon until it is stopped."""
    notifier = Notifier()
    try:
        loader = load(file)
        os.chdir("/")
        os.umask(0o022)
        become_user(loader.catalog)
        setproctitle("workerd: master")
        setthreadtitle("workerd")
        ignore_lease_breaks()
        libc.become_subreaper()
        sys.setswitchinterval(0.001)  # the loop must not wait long for the keeper's turn to end
        master = Master(loader, notifier, detached)
        gc.freeze()
        gc.set_threshold(20_000)  # batches are short-lived, and hold no cycles
        master.serve(on_ready)
    except WorkerdError as error:
        notifier.send(status=str(error).partition("\n")[0])
        raise
