"""Processes that a job left running when it ended.

Their worker leaves its pool and stays only as their ancestor, so that all can be found and ended.
"""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from workerd.core.attempt import BackgroundReport, Ticket
from workerd.core.job import Background, BackgroundProcess, BackgroundState
from workerd.core.status import BackgroundStatus
from workerd.linux import processes
from workerd.master.loop import Loop, Timer
from workerd.master.monitoring.log import Log
from workerd.master.pools.run import Run
from workerd.master.pools.worker import Worker
from workerd.master.pools.worker_state import Reason, WorkerEvent, WorkerState

_MOST_LISTED = 20
_ENDINGS = {
    Reason.TIMEOUT: BackgroundState.TIMEOUT,
    Reason.CANCEL: BackgroundState.CANCELLED,
    Reason.STOP: BackgroundState.STOPPED,
}


class _Entry(NamedTuple):
    ticket: Ticket
    processes: list[BackgroundProcess]  # as last seen
    since: float
    deadline: Timer


class BackgroundProcesses:
    def __init__(self, loop: Loop, log: Log, report: Callable[[BackgroundReport], None]) -> None:
        self._loop = loop
        self._log = log
        self._report = report
        self._entries: dict[Worker, _Entry] = {}

    def __contains__(self, worker: Worker) -> bool:
        return worker in self._entries

    def add(self, worker: Worker, run: Run, pids: list[int]) -> None:
        now = time.monotonic()
        at_timeout = partial(self.end, worker, Reason.TIMEOUT)
        deadline = self._loop.later(run.started + run.timeout - now, at_timeout)
        self._entries[worker] = _Entry(run.ticket, _describe(pids), now, deadline)
        self._tell_store(worker, BackgroundState.RUNNING)

    def cancel(self, seqs: Collection[int]) -> None:
        for worker, entry in self._entries.items():
            if entry.ticket.seq in seqs:
                self.end(worker, Reason.CANCEL)

    def end(self, worker: Worker, reason: Reason) -> None:
        """TERM, then KILL."""
        if worker.state is not WorkerState.TERMINATING:
            entry = self._entries[worker]
            entry.processes[:] = _descendants(worker) or entry.processes
            worker.move(WorkerEvent.TERMINATE, reason)

    def on_exit(self, worker: Worker, code: int) -> None:
        entry = self._entries[worker]
        entry.deadline.cancel()
        state = BackgroundState.LOST if code else BackgroundState.EXITED
        if worker.state is WorkerState.TERMINATING:
            state = _ENDINGS.get(worker.reason, BackgroundState.LOST)
        if state is not BackgroundState.EXITED:
            self._log.warning(
                "background processes were ended",
                job=entry.ticket.id,
                task=entry.ticket.task,
                cause=str(state),
                processes=" ".join(f"{each.pid}:{each.name}" for each in entry.processes),
            )
        self._tell_store(worker, state)
        del self._entries[worker]

    def _tell_store(self, worker: Worker, state: BackgroundState) -> None:
        ticket, listed, _, _ = self._entries[worker]
        host = worker.code.catalog.host
        background = Background(ticket.attempts + 1, host, state, listed.copy())
        self._report(BackgroundReport(ticket.seq, background))

    def status(self) -> list[BackgroundStatus]:
        now = time.monotonic()
        return [
            BackgroundStatus(
                job=entry.ticket.id,
                task=entry.ticket.task,
                pool=worker.code.pool,
                seconds=round(now - entry.since, 3),
                processes=_descendants(worker),
            )
            for worker, entry in self._entries.items()
        ]


def _descendants(worker: Worker) -> list[BackgroundProcess]:
    return _describe(processes.tree(worker.pid)[1:] if worker.pid else [])


def _describe(pids: list[int]) -> list[BackgroundProcess]:
    names = {pid: processes.name_of(pid) for pid in pids[:_MOST_LISTED]}
    return [BackgroundProcess(pid, name) for pid, name in names.items() if name]
