"""The `async_worker` of a pool with a `worker`. It takes jobs as any does, and passes them on.

So the program needs to know nothing of tokens and frames. When it dies, this process dies in the
same way, and the master accounts for that as for any worker.
"""

from __future__ import annotations

import math
import os
from time import monotonic

from workerd.api.context import Ended
from workerd.linux import processes
from workerd.protocol import wire
from workerd.worker import shutdown
from workerd.worker.channel import DONT_WAIT, Closed, is_too_late
from workerd.worker.children import Children
from workerd.worker.failures import failure
from workerd.worker.foreign.program import BrokenProtocol, Exited, Program
from workerd.worker.foreign.session import Session, broke_protocol
from workerd.worker.problems import Problems
from workerd.worker.runner import Runner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from workerd.worker.channel import Report
    from workerd.worker.snapshot import Snapshot

_TOO_SHORT_TO_ORPHAN = 300e-6  # seconds: a process must have started, forked and ended
_LONGEST_WAIT = 3600.0


class Relay(Runner):
    def _start(self, snapshot: Snapshot | None) -> None:
        setup, channel = self._setup, self._channel
        try:
            self._program = Program(setup)
            self._session = Session(self._program, channel, setup)
        except Exited as ending:
            self._give_up(f"{setup['worker'][0]} {ending} before it was ready")
        except BrokenProtocol as error:
            self._give_up(broke_protocol(error))
        except (ValueError, Ended) as error:
            self._give_up(error)
        offer = self._session.offer
        self._announce(list(offer.tasks), offer.found, offer.problems, offer.found_all)
        self._children = Children(has_libraries=False)
        self._own_processes = processes.tree(self._program.pid)  # it may be a wrapper script
        self._poll = self._program.poll_with(channel.tokens, channel.messages)
        self._is_open = True  # to more jobs
        self._retiring_for = ""  # why not, unless the master has said so
        self._shares = False
        self._has_served = False
        self._succeeded = 0  # the seq of the last job, if it did
        self._deadline = math.inf  # of the jobs that share the program
        self._show("idle")
        channel.send(wire.READY, os.getpid())

    def _give_up(self, cause: object) -> None:
        problems = Problems()
        problems.add(self._setup["worker_place"], str(cause))
        self._announce([], {}, problems, found_all=False)

    def _work(self) -> str:
        try:
            while True:
                self._take()
                if not (self._is_open or self._session.running):
                    break
                for line in self._wait():
                    if report := self._session.hear(line):
                        self._pass_on(report)
                if self._session.unanswered:
                    self._session.answer_all()
        except BrokenProtocol as error:
            self._quit_broken(broke_protocol(error))
        except Exited as ending:
            self._die_like(ending.code)
        if not self._retiring_for:
            raise Closed
        return self._retiring_for

    def _take(self) -> None:
        channel, session = self._channel, self._session
        while self._is_open and (self._shares or not session.running):
            try:
                order = channel.next_order(DONT_WAIT)
            except Closed:
                self._take_no_more("")
                return
            if order is None:
                return
            seq, _, name, _, _, context, self._shares = order
            succeeded = self._succeeded
            if context and (is_too_late(context) or context.get("follows", succeeded) != succeeded):
                channel.send(wire.TOO_LATE, seq)
                continue
            if name != self._shown:
                self._show(name)
            session.begin(order)
            self._jobs_left -= 1
            if self._shares:
                self._deadline = min(self._deadline, session.running[seq].deadline)
                self._retire_at_a_limit()

    def _wait(self) -> list[bytes]:
        """For the program; and for the master too, unless one job has the program to itself."""
        channel, session = self._channel, self._session
        if session.running and not self._shares:
            return self._program.receive()
        if not session.running:
            self._show("idle")
        channel.read_what_has_come()
        while channel.cancelled:
            session.cancel(channel.cancelled.pop())
        if self._deadline <= monotonic():
            self._deadline = session.cancel_overdue()
        timeout = min(max(self._deadline - monotonic(), 0), _LONGEST_WAIT)
        return self._program.receive(self._poll, timeout if session.running else None)

    def _pass_on(self, report: Report) -> None:
        kind, seq, body, started = report
        if kind == wire.RETIRING:
            self._take_no_more("leftovers")
        elif kind in (wire.ALIVE, wire.OUTPUT):
            self._channel.send(kind, seq, body)
        else:
            ended = monotonic()
            may_have_left = ended - started > _TOO_SHORT_TO_ORPHAN and not self._session.running
            if may_have_left and (pids := self._children.left_running()):
                self._leave_running(seq, pids)
                self._take_no_more("leftovers")
            self._channel.send(kind, seq, body, started, ended)
            self._succeeded = seq if kind == wire.SUCCEEDED else 0
            self._has_served = True
            self._retire_at_a_limit()

    def _retire_at_a_limit(self) -> None:
        if reason := self._limit_reached():
            self._take_no_more(reason)

    def _take_no_more(self, reason: str) -> None:
        if self._is_open:
            self._is_open = False
            self._retiring_for = reason
            self._poll.unregister(self._channel.tokens)
            if reason and self._shares:
                self._channel.send(wire.RETIRING, body=reason.encode())

    def _resident_bytes(self) -> int:
        return sum(map(processes.resident_bytes, self._own_processes))

    def _finish(self) -> None:
        self._program.finish()

    def _quit_broken(self, error: Ended) -> NoReturn:
        """Of several jobs, none is known to be at fault. They run again, and in the end alone."""
        processes.end_children()
        running = self._session.running
        if len(running) == 1:
            seq, attempt = running.popitem()
            kind, body = failure(error)
            self._channel.send(kind, seq, body, attempt.started, monotonic())
        if not running:
            self._channel.send(wire.QUIT, body=b"crash")
        os.write(2, f"{error}\n".encode(errors="backslashreplace"))
        os._exit(1)

    def _die_like(self, code: int) -> NoReturn:
        """A job that it never read goes back. Not its first: the reading may be what kills."""
        is_unread = self._program.left_unread and self._program.last_sent == "job"
        if is_unread and self._has_served and len(self._session.running) == 1:
            self._channel.send(wire.QUIT, body=b"crash")
        shutdown.exit_like(code)
