"""The master: it wires the parts together, and starts, reloads and stops them."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import workerd
from workerd.account import operators_group
from workerd.config.load import Loader
from workerd.core.catalog import DEFAULT_POOL, Catalog
from workerd.core.errors import Restarting, WorkerdError
from workerd.core.pools import pools_of
from workerd.linux import processes
from workerd.linux.fence import Fence
from workerd.master.channel import Call, Channel
from workerd.master.control import ControlServer
from workerd.master.health import metric_definitions, missing_code
from workerd.master.health.stalls import StallWatch
from workerd.master.health.status import Status
from workerd.master.health.streaks import Streaks
from workerd.master.launchers import Launchers
from workerd.master.locks import Locks, secret_file
from workerd.master.loop import Loop
from workerd.master.monitoring.attempt_stats import AttemptStats
from workerd.master.monitoring.endpoint import Endpoint, listen
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.operators import admit_operators
from workerd.master.pools.dispatch import Dispatcher
from workerd.master.pools.pools import Done, Pools, Purpose
from workerd.master.pools.worker_state import Reason
from workerd.master.recovery import Recovery
from workerd.master.reload import Reloader
from workerd.master.restart import Restart
from workerd.master.storage import Storage
from workerd.master.systemd import Notifier
from workerd.protocol import control

if TYPE_CHECKING:
    from workerd.master.notifications.notifications import Notifications
    from workerd.master.spawner import Spawner
    from workerd.master.web_process import Web


class Master:
    def __init__(
        self, loader: Loader, notifier: Notifier, detached: bool, spawner: "Spawner | None"
    ) -> None:
        self.catalog = catalog = loader.catalog
        self._notifier = notifier
        self._failure: WorkerdError | None = None
        self._when_ready: list[Callable[[], object]] = []
        self._web: Web | None = None
        self._notifications: Notifications | None = None

        self._locks = Locks(catalog)
        metrics_server = None
        if catalog.metrics.listen:
            metrics_server = listen(catalog.metrics.listen, "metrics.listen")
        self.log = log = Log(catalog.log, f"{catalog.state}/workerd.log" if detached else "")
        self.loop = loop = Loop()
        self.metrics = metrics = Metrics()
        fence = Fence() if catalog.store else None
        inherited = {"lock": self._locks.workers_lock}
        if fence:
            inherited["fence"] = fence.for_readers()
        self._spawner = spawner
        if spawner:
            loop.children[spawner.pid] = self._on_spawner_exit
        self.pools = Pools(loop, log, metrics, Launchers(spawner, inherited))
        self._channel = Channel()
        streaks = Streaks(self.pools)
        self._stalls = stalls = StallWatch(loop, log, self.pools, metrics, self._store_problem)
        stats = AttemptStats(log, metrics, streaks.enter)
        self._dispatcher = Dispatcher(loop, log, self.pools, self._channel, stats, catalog)
        self.pools.listener = self._dispatcher
        restart = Restart(loop, log, catalog.file, self._is_busy, self._stop_to_restart)
        self._status = status = Status(
            catalog.host,
            self.pools,
            self._dispatcher.background,
            metrics,
            lambda: self._storage.intake.lingering(),
            restart,
            {
                "store": self._store_problem,
                "spool": lambda: self._storage.spool_problem(),
                "log": lambda: log.problem,
                "progress": lambda: "\n".join(stalls.problems() + streaks.problems()),
            },
        )
        # Before the store is opened, so that the task code is imported meanwhile.
        self._load(loader, Purpose.START, self._on_started)
        self._reloader = Reloader(
            catalog, loop, self.pools, notifier, self._load, self._on_reloaded
        )
        self._recovery = Recovery(loop, self.pools, self._load, self._on_recovered)
        self._storage: Storage = Storage(
            catalog, self._locks, fence, loop, log, metrics, self._channel, self._dispatcher
        )
        self._start_notifications(catalog)
        self._sockets = [ControlServer(loop, catalog.state, self._on_call)]
        admit_operators(catalog)
        metrics.sources += [
            lambda: metric_definitions.pool_metrics(self.pools, metrics),
            lambda: metric_definitions.work_metrics(metrics, self.catalog),
            lambda: metric_definitions.store_metrics(self.catalog),
            lambda: metric_definitions.refusal_metrics(self._storage.writer.refusals),
            lambda: self._storage.scheduler.metrics(self.catalog),
            lambda: stalls.metrics(self.catalog),
            streaks.metrics,
            lambda: metric_definitions.health_metrics(status.health(), log.dropped),
        ]
        if not catalog.spool:
            self._sockets.append(
                ControlServer(loop, catalog.state, self._on_call, control.FOR_TASKS)
            )
        if metrics_server:
            Endpoint(loop, metrics_server, metrics, status.health)
        loop.on_signal(signal.SIGTERM, self.stop)
        loop.on_signal(signal.SIGINT, self.stop)
        loop.on_signal(signal.SIGHUP, self._reloader.request)
        loop.on_signal(signal.SIGUSR1, log.reopen)
        loop.on_signal(signal.SIGUSR2, restart.request)

    def _start_notifications(self, catalog: Catalog) -> None:
        if catalog.notify and not self._notifications:
            from workerd.master.notifications.notifications import Notifications

            self._notifications = Notifications(
                self.loop,
                self.log,
                self.metrics,
                self._channel,
                lambda: self.catalog,
                self._status.health_while_serving,
            )
            self._status.checks["notify"] = self._notifications.problem
            self._storage.writer.add_part(self._notifications.alerting)

    def serve(self, on_ready: Callable[[list[str]], object]) -> None:
        """`on_ready` is told what keeps some tasks from running."""
        self._when_ready += [self._announce, lambda: on_ready(self._status.pool_problems())]
        try:
            while not self.pools.stopping or self.pools.workers:
                self.loop.turn(self._dispatcher.step())
                self._recovery.plan()
                while self._when_ready and self._settled():
                    self._when_ready.pop(0)()
            self._finish()
        finally:
            self._close()

    def _close(self) -> None:
        for socket in self._sockets:
            socket.close()
        if self._web:
            self._web.close()
        self.pools.close()
        if self._spawner:
            self._spawner.close()
        deadline = time.monotonic() + 1
        while self.loop.children and time.monotonic() < deadline and not self.pools.workers:
            self.loop.turn(deadline)
        processes.end_children()
        self._locks.release()
        self.log.flush()

    def _settled(self) -> bool:
        pools_are_up = self.pools.is_settled and not self.pools.stopping
        return pools_are_up and (not self._web or self._web.ready)

    def _finish(self) -> None:
        if self._storage.is_running:
            self._dispatcher.flush()
            if self._notifications:
                self._notifications.finish()
        self._storage.stop()
        if self._failure:
            raise self._failure
        self.log.info("workerd stopped")

    def _load(self, loader: Loader, purpose: Purpose, done: Done) -> None:
        operators_group(loader.catalog)  # one that is missing fails a reload
        loader.catalog.outbound.secret_file = secret_file(loader.catalog)
        if loader.catalog.http and not self._web:
            from workerd.master.web_process import Web  # a plain catalog does not pay for it

            on_failure = None if self._status.ready else self._on_started
            self._web = web = Web(self.loop, self.log, self._locks.workers_lock, on_failure)
            self._status.checks["http"] = lambda: web.problem
        if self._web:
            self._web.prepare(loader.catalog)
        self.pools.load(loader, purpose, done)

    def _on_started(self, error: WorkerdError | None) -> None:
        if error:
            if not self.pools.stopping:  # else the stop has cut the start short, and has its cause
                self._failure = error
            self.pools.stop()
        elif not self.pools.stopping:
            self._dispatcher.use_catalog(self.catalog)
            self._storage.start(self._status.details)
            self._stalls.start(lambda: self.catalog, self._locks.host_id)
            if self._web:
                self._web.apply()

    def _on_spawner_exit(self, code: int) -> None:
        """Only root can start another, so the daemon ends, and its supervisor starts it anew."""
        if not self.pools.stopping:
            self._failure = WorkerdError(f"the spawner {processes.describe_exit(code)}")
            self.stop()

    def _is_busy(self) -> bool:
        background = self._dispatcher.background
        at_work = any(worker.jobs or worker in background for worker in self.pools.workers)
        return at_work or self.pools.is_loading or not self._status.ready

    def _stop_to_restart(self) -> None:
        if not self.pools.stopping:
            self._failure = Restarting("workerd has stopped, to be started anew")
            self.stop()

    def _announce(self) -> None:
        self._status.ready = True
        self.log.info(
            "workerd is ready",
            version=workerd.__version__,
            pid=os.getpid(),
            workers=self.pools.target,
            spool=self.catalog.spool,
        )
        self._notifier.send("READY=1", status=self._status.summary())
        self._notifier.pulse(self.loop, self._storage.is_busy_for, self._status.summary)

    def _store_problem(self) -> str:
        return self._storage.store_problem()

    def _take_up_catalog(self, error: WorkerdError | None) -> None:
        """Follow the pools to the catalog that they have loaded, unless that failed."""
        if error:
            if self._web:
                self._web.discard()
            return
        if self._web:
            self._web.apply()
        assert self.pools.loader
        self._start_notifications(self.pools.loader.catalog)
        self.catalog = self._storage.writer.catalog = self.pools.loader.catalog
        self._dispatcher.use_catalog(self.catalog)

    def _on_recovered(self, error: WorkerdError | None) -> None:
        self._take_up_catalog(error)
        if not error:
            self.log.info("tasks that could not run have been loaded")

    def _on_reloaded(self, waiting: list[Done], error: WorkerdError | None) -> None:
        self._take_up_catalog(error)
        self._status.failed_reload = str(error or "").partition("\n")[0]
        if error:
            self.log.error("reload failed; the old catalog and code go on", error=str(error))
        else:
            self.log.reopen(self.catalog.log)
            self.log.info("reloaded")
            try:
                admit_operators(self.catalog)
            except WorkerdError as failure:
                error = failure
                self.log.error("the operators are unchanged", error=str(error))
        if not self.pools.stopping:
            self._notifier.send("READY=1", status=self._status.summary())
        for done in waiting:
            if error:
                done(error)
            else:
                self._when_ready.append(partial(done, None))

    def stop(self, now: bool = False) -> None:
        """Drain. A second call, or the end of `stop_timeout`, cuts running jobs off."""
        was_stopping = self.pools.stopping
        self._storage.drain()
        if not was_stopping:
            timeouts = {name: pool.stop_timeout for name, pool in pools_of(self.catalog).items()}
            self.log.info("stopping", running=sum(bool(each.jobs) for each in self.pools.workers))
            self._notifier.stopping(max(timeouts.values()))
            self.pools.stop()
            for name, pool in self.pools.by_name.items():
                cut_off = partial(self._dispatcher.interrupt, pool.workers, Reason.STOP, kill=False)
                self.loop.later(timeouts.get(name, timeouts[DEFAULT_POOL]), cut_off)
        if was_stopping or now:
            self._dispatcher.interrupt(self.pools.workers, Reason.STOP, kill=now)

    def _on_call(self, call: Call) -> None:
        if call.op == "status":
            call.answer(self._status.details(), None)
        elif call.op == "activity":
            call.answer(self.metrics.totals(), None)
        elif call.op == "missing_code":
            call.answer(missing_code.of_task(self.pools, call.args["task"]), None)
        elif call.op == "reload":
            self._reloader.request(partial(call.answer, None))
        elif call.op == "stop":
            if call.args["now"] or not self.pools.stopping:
                self.stop(call.args["now"])
            call.answer(os.getpid(), None)
        elif call.op == "scale":
            self._scale(call)
        else:
            self._dispatcher.pass_on(call)

    def _scale(self, call: Call) -> None:
        try:
            self.pools.scale(call.args.get("pool") or DEFAULT_POOL, call.args["size"])
        except WorkerdError as error:
            call.answer(None, error)
        else:
            self._when_ready.append(partial(call.answer, None, None))
