"""The master's handle on one worker: its state, what it was sent, and what it says."""

import os
import signal
import struct
import time
from typing import Any, NamedTuple, Protocol

from msgspec.json import decode

from workerd.core.attempt import Ending, Outcome, Ticket
from workerd.core.output import Output
from workerd.core.pools import Runner
from workerd.linux import processes
from workerd.master.loop import Loop
from workerd.master.pools.code import Code
from workerd.master.pools.connection import Connection
from workerd.master.pools.frame_check import check_frame, most_parts
from workerd.master.pools.run import Run
from workerd.master.pools.template import Pid
from workerd.master.pools.worker_state import MOVES, Reason, WorkerEvent, WorkerState
from workerd.protocol import wire

_TIME_TO_EXIT = 20.0


class Role(NamedTuple):
    """Which jobs a worker is given."""

    runner: Runner
    surroundings: str = ""  # jobs that share a process share its folder and its environment


class Loaded(NamedTuple):
    """What a worker made of the task code."""

    served: list[str]
    found: dict[str, dict[str, Any]]  # the options of the tasks that the code declares
    problems: list[str]
    problem_by_task: dict[str, str]
    found_all: bool
    missed: dict[str, str]  # for `check`: variables that the app lacks, and where it reads them


def _read_loaded(body: bytes) -> Loaded:
    loaded = decode(body, type=Loaded)
    if not all(isinstance(options.get("place"), str) for options in loaded.found.values()):
        raise ValueError("a task has no place")
    return loaded


class Owner(Protocol):
    """Whoever starts and replaces the worker."""

    def on_state(self, worker: "Worker") -> None: ...
    def on_exit(self, worker: "Worker", code: int) -> None: ...


class JobListener(Protocol):
    """Whoever gives the worker jobs. None of these may send it more."""

    def on_outcomes(self, worker: "Worker", outcomes: list[Outcome]) -> None: ...
    def on_too_late(self, worker: "Worker", ticket: Ticket) -> None: ...
    def on_news(self, worker: "Worker") -> None: ...
    def on_checkpoint(self, worker: "Worker", run: Run, saved: str) -> None: ...
    def on_steps(self, worker: "Worker", frames: list[tuple[int, bytes]]) -> None: ...
    def on_background(self, worker: "Worker", run: Run, pids: list[int]) -> None: ...


class Worker:
    """Only its own methods change its fields."""

    _listener: JobListener

    def __init__(self, loop: Loop, code: Code, role: Role, owner: Owner, is_first: bool) -> None:
        """The first worker on new code also checks its programs and folders."""
        self._loop = loop
        self._owner = owner
        self.code = code
        self.role = role
        self.state = WorkerState.STARTING
        self.reason = Reason.CRASH  # for leaving, until it is given another
        self.pid: int | None = None
        self.loaded: Loaded | None = None
        self.has_booted = False
        self.jobs: dict[int, Ticket] = {}  # sent and not yet reported, in order
        self.runs: dict[int, Run] = {}
        self.done = 0
        self.misses = 0  # times in a row that it left its jobs untouched
        self.born = time.monotonic()
        self.since = self.born  # when its current job, or its idleness, began
        self.heard_at = self.born  # the last sign that its event loop is not blocked
        self.stray = Output(8192)  # printed outside any job
        self._has_quit = False  # so a job whose token it took was not started
        self._last_success = 0  # the seq of its last job, if that succeeded
        self._is_trusted = not code.settings.user
        self._parts: list[bytes] = []
        self._steps: list[tuple[int, bytes]] = []  # the requests of one read, by job
        self._unsent: list[Ticket] = []
        self._connection = Connection(loop, self.read)
        self._deadline = loop.later(code.settings.start_timeout, self._start_timed_out)
        ends = self._connection.their_ends
        code.fork(role.runner, is_first, ends, self)
        for descriptor in ends:
            os.close(descriptor)

    def join(self, owner: Owner, listener: JobListener, role: Role) -> None:
        self._owner = owner
        self._listener = listener
        self.role = role

    # Its life

    def move(self, event: WorkerEvent, reason: Reason | None = None) -> bool:
        """Returns whether the event changed its state. The owner hears of that soon after."""
        state = MOVES[self.state].get(event)
        if state is None:
            return False
        self.state = state
        self.reason = reason or self.reason
        if event is WorkerEvent.DRAINED:
            self._set_deadline(_TIME_TO_EXIT)
        elif event is WorkerEvent.TERMINATE:
            self._signal(signal.SIGTERM)
            self._set_deadline(wire.GRACE)
        elif event in (WorkerEvent.READY, WorkerEvent.EXIT):
            self._deadline.cancel()
        if state in (WorkerState.EXITING, WorkerState.BACKGROUND):
            self._connection.end_tokens()
        self._loop.call(self._tell_owner)
        return True

    def _tell_owner(self) -> None:
        if self.state is not WorkerState.GONE:
            self._owner.on_state(self)

    def _set_deadline(self, seconds: float) -> None:
        self._deadline.cancel()
        self._deadline = self._loop.later(seconds, self.kill)

    def _start_timed_out(self) -> None:
        self.code.give_up_import()
        self.move(WorkerEvent.TERMINATE, Reason.TIMEOUT)

    def resident_bytes(self) -> int:
        """With those of every process below it, such as a command. Any thread may ask."""
        return processes.resident_bytes_of_tree(self.pid) if self.pid else 0

    def stray_text(self) -> str:
        return self.stray.kept().decode(errors="replace").strip()

    def kill(self) -> None:
        if self.pid is None:
            self.code.give_up_import()
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self.pid and self.state is not WorkerState.GONE:
            self.code.launcher.signal(self.pid, number)

    def on_fork(self, pid: int) -> None:
        self.pid = pid

    def on_over_limit(self) -> None:
        """Its template is about to kill it."""
        self.move(WorkerEvent.TERMINATE, Reason.MEMORY_LIMIT)

    def on_orphaned(self) -> None:
        """Its template has died, so nothing would end its jobs if the master were stopped."""
        self.move(WorkerEvent.RETIRE, Reason.RELOAD)

    def on_exit(self, code: int, cause: str = "") -> None:
        if self.state is not WorkerState.GONE:
            self.read()
            self._has_quit |= self._refuses_head
            self.stray.add(cause.encode())
            self._owner.on_exit(self, code)

    def close(self) -> None:
        """After its exit; or to be sure of it, since this kills its process group."""
        if self.move(WorkerEvent.EXIT):
            self._connection.close()

    # Its jobs

    @property
    def head(self) -> Ticket:
        return next(iter(self.jobs.values()))

    @property
    def may_be_stuck(self) -> bool:
        return self.misses > 0

    def note_miss(self) -> None:
        self.misses += 1

    def count_jobs(self, task: str) -> int:
        return sum(ticket.task == task for ticket in self.jobs.values())

    def timeout_of(self, ticket: Ticket) -> float:
        return self.code.catalog.tasks[ticket.task].timeout

    def send(self) -> None:
        self._connection.send_jobs(self._unsent)
        self._unsent = []

    def add(self, tickets: list[Ticket]) -> None:
        """`send` must follow before anything else is done with the worker."""
        now = time.monotonic()
        if not self.jobs:
            self.since = self.heard_at = now
        self._unsent += tickets
        self.jobs.update({ticket.seq: ticket for ticket in tickets})
        if self.role.runner is Runner.ASYNC:
            for ticket in tickets:
                self.runs[ticket.seq] = self._new_run(ticket, now)

    def tell(self, kind: int, seq: int, value: object = None) -> None:
        self._connection.tell(kind, seq, value)

    def count_started(self) -> int:
        """At least this many of the first `jobs` have started."""
        unstarted = self._connection.count_tokens()
        self.read()
        started = 0 if self._refuses_head else max(len(self.jobs) - unstarted, 0)
        if started == len(self.jobs):
            self.misses = 0
        return started

    @property
    def _refuses_head(self) -> bool:
        """It may have taken that job's token, but will not start it."""
        return bool(self.jobs) and self.head.follows not in (0, self._last_success)

    def take_back(self) -> list[Ticket]:
        """The jobs that it has not started, and now never will. Those left have started."""
        count = min(self._connection.take_tokens(), len(self.jobs))
        tickets = [self.jobs.popitem()[1] for _ in range(count)][::-1]
        self.read()
        if self._has_quit:
            tickets[:0] = self.jobs.values()
            self.jobs.clear()
        if self.runs:
            for ticket in tickets:
                self.runs.pop(ticket.seq, None)
        return tickets

    def run_of(self, ticket: Ticket) -> Run:
        if ticket.seq not in self.runs:
            self.runs[ticket.seq] = self._new_run(ticket, self.since)
        return self.runs[ticket.seq]

    def _new_run(self, ticket: Ticket, started: float) -> Run:
        limit = self.code.catalog.limits.output
        return Run(ticket, started, self.timeout_of(ticket), self.pid, limit)

    def forget(self, ticket: Ticket) -> None:
        del self.jobs[ticket.seq]
        self.runs.pop(ticket.seq, None)

    # What it says

    def listen(self, to_each_frame: bool) -> None:
        """If each frame does not wake the loop, somebody must call `read`."""
        if self.state is not WorkerState.GONE:
            self._connection.listen(self.read if to_each_frame else None)

    def read(self) -> None:
        output, *frames = self._connection.read().split(self.code.marker)
        if output:
            self._printed(output)
        outcomes: list[Outcome] = []
        # Every job passes through this loop, so what it needs is looked up once.
        jobs = self.jobs
        runs = self.runs
        pid = self.pid
        unpack = wire.HEAD.unpack_from
        start = wire.HEAD.size
        succeeded = Ending.SUCCEEDED
        unchecked = wire.SUCCEEDED if self._is_trusted else None
        try:
            for frame in frames:
                kind, length, seq, started, ended = unpack(frame)
                end = start + length
                if kind == unchecked and not runs and not self._parts:
                    result = frame[start:end].decode() if length else None
                    outcomes.append(Outcome(jobs.pop(seq), succeeded, started, ended, pid, result))
                    self.since = ended
                elif outcome := self._hear(kind, seq, frame[start:end], started, ended):
                    outcomes.append(outcome)
                    self.since = ended
                if len(frame) > end:
                    self._printed(frame[end:])
            if self._steps:
                steps, self._steps = self._steps, []
                self._listener.on_steps(self, steps)
        except (KeyError, ValueError, RecursionError, struct.error):  # a task has tampered with it
            self._end_for_malformed()
        if outcomes:
            self.done += len(outcomes)
            self.misses = 0
            last = outcomes[-1]
            self._last_success = last.ticket.seq if last.ending is succeeded else 0
            self._listener.on_outcomes(self, outcomes)

    def _end_for_malformed(self) -> None:
        self._parts, self._steps = [], []
        self.stray.add(b"workerd: it sent a malformed message, and was killed\n")
        self.kill()

    def _printed(self, data: bytes) -> None:
        runs_one_job = len(self.jobs) == 1 or self.role.runner is not Runner.ASYNC
        if self.jobs and runs_one_job and not self._has_quit:
            self.run_of(self.head).add_output(data)
            self._listener.on_news(self)
        else:
            self.stray.add(data)

    def _hear(
        self, kind: int, seq: int, body: bytes, started: float, ended: float
    ) -> Outcome | None:
        if kind == wire.PART:
            self._parts.append(body)
            if not self._is_trusted and len(self._parts) > most_parts(self.code.catalog.limits):
                raise ValueError("the body has no end")
            return None
        body = b"".join([*self._parts, body])
        self._parts = []
        if not self._is_trusted:
            check_frame(kind, body, started, ended)
        if kind >= wire.LOADED:
            self._hear_of_itself(kind, seq, body)
        elif kind == wire.STEP:
            self._steps.append((seq, body))
        elif seq not in self.jobs:  # from a thread or a task that has outlived its job
            if kind == wire.CHECKPOINT:
                self.tell(wire.GO_ON, seq, False)
            elif kind == wire.OUTPUT:
                self.stray.add(body)
        elif kind == wire.TOO_LATE:
            ticket = self.jobs[seq]
            self.forget(ticket)
            self._listener.on_too_late(self, ticket)
        elif kind >= wire.PROGRESS:
            self._hear_of_run(kind, self.run_of(self.jobs[seq]), body)
        else:
            outcome = self.run_of(self.jobs[seq]).outcome_of_frame(kind, body, started, ended)
            self.forget(outcome.ticket)
            return outcome
        return None

    def _hear_of_itself(self, kind: int, pid: int, body: bytes) -> None:
        if kind == wire.LOADED:
            self.loaded = _read_loaded(body)
        elif self.loaded is None:
            raise ValueError("it has not said what it loaded")
        elif kind == wire.READY:
            self.pid = self.pid or pid
            self.has_booted = True
            self.since = time.monotonic()
            self.move(WorkerEvent.READY)
        elif kind == wire.ALIVE:
            self.heard_at = time.monotonic()
        else:
            self._has_quit = kind == wire.QUIT
            self.move(WorkerEvent.RETIRE, Reason(body.decode()))
            self._loop.call(self._tell_owner)

    def _hear_of_run(self, kind: int, run: Run, body: bytes) -> None:
        if kind == wire.CHECKPOINT:
            self.heard_at = time.monotonic()
            self._listener.on_checkpoint(self, run, body.decode())
        elif kind == wire.SUSPEND:
            run.suspend(*decode(body, type=tuple[int, bool]))
        elif kind == wire.BACKGROUND:
            self.move(WorkerEvent.RETIRE, Reason.LEFTOVERS)
            self._listener.on_background(self, run, decode(body, type=list[Pid]))
        else:
            if kind == wire.OUTPUT:
                run.add_output(body)
            else:
                run.set_progress(body.decode())
            self._listener.on_news(self)
