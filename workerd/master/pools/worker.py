"""The master's handle on one worker: what it was sent, and what it says."""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import time
from typing import Protocol

import msgspec

from workerd.core.attempt import Ending, Outcome, Ticket
from workerd.core.job import Error
from workerd.core.output import Output
from workerd.linux import processes
from workerd.master.loop import Loop, Sender
from workerd.master.pools.template import Template
from workerd.protocol import wire

GRACE = 2.0  # between TERM and KILL
_PIPE_SIZE = 1 << 18
_decode_failure = msgspec.json.Decoder(tuple[Error, bool | None, float | None]).decode
_scratch = bytearray(1 << 20)  # one read takes all that a pipe holds, so no frame is ever cut


class Run:
    """A started job that has given the master reason to watch it."""

    def __init__(self, ticket: Ticket, started: float, output_limit: int) -> None:
        self.ticket, self.started = ticket, started
        self.output = Output(output_limit)
        self.progress: str | None = None  # not yet reported
        self.announced = False  # the store has been told that it runs
        self.output_told, self.told_at = 0, 0.0
        self.ending: Ending | None = None  # the master is ending it
        self.cancelled_at = 0.0


class Listener(Protocol):
    def on_outcomes(self, worker: "Worker", outcomes: list[Outcome]) -> None: ...
    def on_checkpoint(self, worker: "Worker", run: Run, saved: str) -> None: ...
    def on_change(self, worker: "Worker") -> None:
        """It has become ready, or has said that it retires."""


class Worker:
    def __init__(self, loop: Loop, template: Template, listener: Listener, callbacks: bool) -> None:
        self._loop, self.template, self._listener = loop, template, listener
        self.callbacks = callbacks  # it sends callbacks, and does not count as one of the pool
        self.pid: int | None = None
        self.ready = False
        self.retiring = ""  # why it takes no more jobs
        self.signalled = False
        self.jobs: dict[int, Ticket] = {}  # sent and not yet reported, in order
        self.runs: dict[int, Run] = {}
        self.done = 0
        self.batch_bytes = 0  # of the last, all of which it reads before it starts on any
        self.born = self.since = time.monotonic()  # when its current job, or its idleness, began
        self.stray = Output(8192)  # printed outside any job
        # The dispatcher's notes:
        self.load = 0.0  # the seconds of work that it holds
        self.stalled = False
        self.sharing = ""  # the async task whose jobs it runs at once
        self.reserved: list[Ticket] = []  # to be sent once it has nothing else
        self.confirming: dict[int, Ticket] = {}  # to be sent once stored as running
        self.look_at = 0.0
        self.misses = 0

        self._batch = 0
        self._has_quit = False  # so a job whose token it took was not started
        self._parts: list[bytes] = []
        with contextlib.ExitStack() as on_error:
            ours, self._their_messages = map(on_error.enter_context, socket.socketpair())
            self._messages = Sender(loop, ours)
            ours, self._their_tokens = map(on_error.enter_context, socket.socketpair())
            self._tokens = Sender(loop, ours)
            self._frames, their_frames = os.pipe()
            their_lifeline, self._lifeline = os.pipe()
            on_error.pop_all()
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(self._frames, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        os.set_blocking(self._frames, False)
        self.their_ends = [self._their_messages.detach(), os.dup(self._their_tokens.fileno())]
        self.their_ends += [their_frames, their_lifeline]
        self.listen(True)
        self._deadline = loop.later(template.catalog.pool.start_timeout, self.kill)

    def listen(self, eagerly: bool) -> None:
        """Whether each frame wakes the loop. If not, somebody must call `read`."""
        self.eager = eagerly
        self._loop.watch(self._frames, self.read if eagerly else None)

    @property
    def holding(self) -> int:
        return len(self.jobs) + len(self.reserved) + len(self.confirming)

    def holds(self, seq: int) -> bool:
        return (
            seq in self.jobs or seq in self.confirming or any(t.seq == seq for t in self.reserved)
        )

    def has_lined_up(self, seqs: set[int]) -> bool:
        """Whether one of these jobs waits for its turn here."""
        behind = [] if self.jobs and self.head.shares else list(self.jobs)[1:]
        return not seqs.isdisjoint((*behind, *self.confirming, *(t.seq for t in self.reserved)))

    @property
    def head(self) -> Ticket:
        return next(iter(self.jobs.values()))

    def send(self, tickets: list[Ticket]) -> None:
        now = time.monotonic()
        if not self.jobs:
            self.since = now
        self._batch += 1
        token = wire.TOKEN.pack(self._batch & 0xFFFFFFFF)
        orders = [
            (t.seq, t.id, t.task, t.args, t.attempts + 1, t.context, t.shares) for t in tickets
        ]
        message = wire.message(wire.BATCH, token, orders)
        self.batch_bytes = len(message)
        self._messages.send(message)
        self._tokens.send(token * len(tickets))
        self.jobs.update({ticket.seq: ticket for ticket in tickets})
        if tickets[0].shares:
            for ticket in tickets:
                self.run_of(ticket).started = now

    def tell(self, kind: int, seq: int, value: object = None) -> None:
        self._messages.send(wire.message(kind, seq, value))

    def take_back(self) -> list[Ticket]:
        """The jobs that it has not started, and now never will. Those left have started."""
        size = len(self._tokens.unsent)
        self._tokens.unsent.clear()
        with contextlib.suppress(BlockingIOError, ConnectionResetError):  # a task scribbled on it
            while data := self._their_tokens.recv(1 << 18, socket.MSG_DONTWAIT):
                size += len(data)
        count = min(size // wire.TOKEN.size, len(self.jobs))
        tickets = [self.jobs.popitem()[1] for _ in range(count)][::-1]
        if self.runs:
            for ticket in tickets:
                self.runs.pop(ticket.seq, None)
        self.read()
        if self._has_quit:
            tickets, self.jobs, self.runs = [*self.jobs.values(), *tickets], {}, {}
        return tickets

    def run_of(self, ticket: Ticket) -> Run:
        if ticket.seq not in self.runs:
            self.runs[ticket.seq] = Run(ticket, self.since, self.template.catalog.limits.output)
        return self.runs[ticket.seq]

    def read(self) -> None:
        try:
            size = os.readv(self._frames, [_scratch])
        except BlockingIOError:
            return
        if not size:
            self._loop.watch(self._frames, None)
            return
        output, *frames = bytes(memoryview(_scratch)[:size]).split(self.template.marker)
        if output:
            self._printed(output)
        outcomes: list[Outcome] = []
        jobs, runs, pid = self.jobs, self.runs, self.pid
        unpack, start, succeeded = wire.HEAD.unpack_from, wire.HEAD.size, Ending.SUCCEEDED
        try:
            for frame in frames:
                kind, length, seq, started, ended = unpack(frame)
                end = start + length
                if kind == wire.SUCCEEDED and not runs and not self._parts:
                    result = frame[start:end].decode() if length else None
                    outcomes.append(Outcome(jobs.pop(seq), succeeded, started, ended, pid, result))
                    self.since = ended
                elif outcome := self._handle(kind, seq, frame[start:end], started, ended):
                    outcomes.append(outcome)
                    self.since = ended
                if len(frame) > end:
                    self._printed(frame[end:])
        except (KeyError, ValueError, struct.error):  # a task has tampered with the pipe
            self.kill()
        if outcomes:
            self.done += len(outcomes)
            self._listener.on_outcomes(self, outcomes)

    def _printed(self, data: bytes) -> None:
        alone = self.ready and self.jobs and (len(self.jobs) == 1 or not self.head.shares)
        if alone:
            self._add_output(self.run_of(self.head), data)
        else:
            self.stray.add(data)

    def _add_output(self, run: Run, data: bytes) -> None:
        if run.output.total == run.output_told:
            self._look_soon()
        run.output.add(data)

    def _look_soon(self) -> None:
        self.look_at = min(self.look_at, time.monotonic() + 0.01)

    def _handle(
        self, kind: int, seq: int, body: bytes, started: float, ended: float
    ) -> Outcome | None:
        if kind == wire.PART:
            self._parts.append(body)
            return None
        body, self._parts = b"".join([*self._parts, body]), []
        if kind in (wire.READY, wire.RETIRING):
            if not self.ready and self._tokens.socket.fileno() >= 0:
                self._deadline.cancel()
            self.ready, self.pid = True, self.pid or seq
            self._has_quit = kind == wire.RETIRING
            self.retiring = self.retiring or body.decode()
            self._loop.call(lambda: self._listener.on_change(self))
            return None
        if seq not in self.jobs:  # from a thread that has outlived its job
            if kind == wire.CHECKPOINT:
                self.tell(wire.GO_ON, seq, False)
            return None
        run = self.run_of(self.jobs[seq])
        if kind == wire.OUTPUT:
            self._add_output(run, body)
        elif kind == wire.PROGRESS:
            self._look_soon()
            run.progress = body.decode()
        elif kind == wire.CHECKPOINT:
            self._listener.on_checkpoint(self, run, body.decode())
        else:
            outcome = Outcome(run.ticket, Ending.SUCCEEDED, started, ended, self.pid)
            if kind == wire.SUCCEEDED:
                outcome.result = body.decode() or None
            elif kind == wire.YIELDED:
                outcome.ending = Ending.YIELDED
            elif run.ending is Ending.CANCELLED:
                outcome.ending = run.ending
            else:
                outcome.error, outcome.retry, outcome.delay = _decode_failure(body)
                outcome.ending = (
                    Ending.TIMEOUT if outcome.error.kind == "timeout" else Ending.FAILED
                )
            return self.conclude(run, outcome)
        return None

    def conclude(self, run: Run, outcome: Outcome) -> Outcome:
        del self.jobs[run.ticket.seq], self.runs[run.ticket.seq]
        outcome.output = run.output.kept() if run.output.total else None
        outcome.progress = run.progress
        return outcome

    def dismiss(self) -> None:
        """It runs its exit hooks and ends. Nothing may be left for it to do."""
        if self._tokens.socket.fileno() >= 0:
            self._tokens.close()
            self._deadline.cancel()
            self._deadline = self._loop.later(10 * GRACE, self.kill)

    def terminate(self) -> None:
        if self.pid and not self.signalled:
            self.signalled = True
            processes.signal_tree(self.pid, signal.SIGTERM)
            self._loop.later(GRACE, self.kill)

    def kill(self) -> None:
        if self._lifeline >= 0 and self.pid:
            processes.signal_tree(self.pid, signal.SIGKILL)

    def close(self) -> None:
        """After its exit; or to be sure of it, since this kills its process group."""
        self._deadline.cancel()
        self._loop.watch(self._frames, None)
        self._messages.close()
        self._tokens.close()
        self._their_tokens.close()
        os.close(self._frames)
        os.close(self._lifeline)
        self._lifeline = -1
