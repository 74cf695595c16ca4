"""Run a program for a job: arguments on stdin, the result on stdout, requests on descriptor 3."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import select
import signal
import socket

from workerd.api.context import Ended, RunningJob, Terminated, current_job
from workerd.builtins.requests import Requests
from workerd.core.jsontext import Omitted, check_limits, encode
from workerd.core.long_numbers import parse_float
from workerd.linux import libc, lifeline, processes
from workerd.linux.files import write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Limits = dict[str, int]

TRY_AGAIN = 75  # EX_TEMPFAIL
_LAST_LINES, _LAST_BYTES = 5, 1000  # of stderr, for an error
_ROOM_FOR_A_VERB = 100  # bytes of a request, beside its value
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)  # which Python ignores


def run_program(
    file: str, argv: list[str], env: dict[str, str], args: Any, form: str, limits: Limits
) -> Any:
    """For a command and for a script. `form` says what stdout holds, within `limits`.

    It has ended when it has exited and no process holds its stdout or stderr.
    """
    job = current_job()
    env = env | {
        "WORKERD_FD": "3",
        "WORKERD_JOB_ID": job.id,
        "WORKERD_TASK": job.task,
        "WORKERD_ATTEMPT": str(job.attempt),
    }
    if job.due_at:
        env["WORKERD_DUE_AT"] = f"{job.due_at:.3f}"
    with contextlib.ExitStack() as ours:
        with contextlib.ExitStack() as theirs:
            stdin = libc.memory_file("args", b"" if args is None else encode(args).encode() + b"\n")
            (stdout, stdout_end), (stderr, stderr_end) = os.pipe(), os.pipe()
            for descriptor in (stdin, stdout_end, stderr_end):
                theirs.callback(os.close, descriptor)
            for descriptor in (stdout, stderr):
                ours.callback(os.close, descriptor)
            requests, requests_end = socket.socketpair()
            ours.enter_context(requests).setblocking(True)
            theirs.enter_context(requests_end).setblocking(True)
            pid = spawn(file, argv, env, [stdin, stdout_end, stderr_end, requests_end.fileno()])
        exit_notice = libc.exit_notice(pid)
        ours.callback(os.close, exit_notice)
        running = _RunningProgram(job, (stdout, stderr, exit_notice), requests, limits["result"])
        try:
            running.follow()
        except Terminated:  # the command got the same signal; let it clean up
            running.follow()
            raise
        finally:
            if running.broken:
                processes.signal_tree(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if running.broken:
        raise Ended("exit", running.broken, retry=False)
    if running.requests.refusal:
        raise running.requests.refusal
    check_exit(argv[0], code, running.last_of_stderr)
    if running.requests.turn_over:
        raise running.requests.turn_over
    return result_of(running.stdout, form, limits)


def find_program(name: str, folders: list[str], env: dict[str, str]) -> str:
    """In `folders` if the name has a slash, and else on PATH. Raises ValueError."""
    search = env.get("PATH", "")
    where = f"in {folders[0]}"
    if "/" not in name:
        folders = search.split(":")
        where = f"on PATH ({search}); give its path, or set env.PATH"
    files = [path for each in folders if os.path.isfile(path := os.path.join(each, name))]
    for path in files:
        if os.access(path, os.X_OK):
            return path
    if files:
        raise ValueError(f"{files[0]} is not executable; chmod +x it, or name its interpreter")
    raise ValueError(f'the command "{name}" was not found {where}')


def spawn(file: str, argv: list[str], env: dict[str, str], descriptors: list[int]) -> int:
    """In a process group of its own, so that its `kill 0` spares the worker."""
    actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in enumerate(descriptors)]
    try:
        pid = os.posix_spawn(
            file, argv, env, file_actions=actions, setpgroup=0, setsigdef=_DEFAULT_SIGNALS
        )
    except OSError as error:
        message = f"{file} cannot be run: {error.strerror}"
        if error.errno in (errno.ENOEXEC, errno.ENOENT) and os.path.exists(file):
            message += "; a script needs a #! line, ended without CR, that names an interpreter"
        raise Ended("exit", message) from None
    lifeline.extend_to(pid)
    return pid


def check_exit(name: str, code: int, stderr: bytes = b"") -> None:
    if not code:
        return
    ending = {"signal": processes.signal_name(-code)} if code < 0 else {"exit_status": code}
    message = f"{name} {processes.describe_exit(code)}"
    lines = filter(str.strip, stderr[-_LAST_BYTES:].decode(errors="replace").splitlines())
    if last := list(lines)[-_LAST_LINES:]:
        message += ": " + "\n".join(last)
    raise Ended("exit", message, retry=True if code == TRY_AGAIN else None, **ending)


def result_of(stdout: bytes | bytearray, form: str, limits: Limits) -> Any:
    """The program has succeeded, whatever it printed."""
    if form == "none":
        return None
    if len(stdout) > limits["result"]:
        return Omitted(f"its stdout is over {limits['result']:,} bytes (limits.result)")
    result: Any
    try:
        if form == "text":
            result = stdout.decode(errors="replace")
        else:
            result = json.loads(stdout, parse_float=parse_float) if stdout.strip() else None
        check_limits(encode(result), limits["result"], limits["nesting"])
    except (ValueError, RecursionError) as error:
        return Omitted(f"its stdout is no {form} result: {error}")
    return result


class _RunningProgram:
    """Serves one running command."""

    def __init__(
        self, job: RunningJob, awaited: tuple[int, int, int], requests: socket.socket, limit: int
    ) -> None:
        """`awaited` are its stdout, its stderr and the notice of its exit."""
        self.requests = Requests(job)
        self._stdout, self._stderr, self._exit_notice = awaited
        self._awaited = set(awaited)
        self._socket = requests
        self._limit = limit
        self._pending = bytearray()
        self._poll = select.poll()
        for descriptor in (*awaited, requests.fileno()):
            self._poll.register(descriptor, select.POLLIN)
        self.stdout = bytearray()
        self.last_of_stderr = b""
        self.broken = ""

    def follow(self) -> None:
        """In the end, only a last request may be left to read."""
        while not self.broken and (ready := self._poll.poll(None if self._awaited else 0)):
            for descriptor, _ in ready:
                if descriptor == self._exit_notice or not self._read(descriptor):
                    self._poll.unregister(descriptor)
                    self._awaited.discard(descriptor)

    def _read(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, 1 << 16)
        except ConnectionError:
            return False
        if not data:
            return False
        if descriptor == self._stdout:
            write_all(1, data)
            if len(self.stdout) <= self._limit:
                self.stdout += data
        elif descriptor == self._stderr:
            write_all(2, data)
            self.last_of_stderr = (self.last_of_stderr + data)[-_LAST_BYTES:]
        else:
            self._read_requests(data)
        return True

    def _read_requests(self, data: bytes) -> None:
        self._pending += data
        lines: list[bytearray] = []
        if b"\n" in data:  # or a long line would be searched again for each piece
            *lines, self._pending = self._pending.split(b"\n")
        try:
            if len(self._pending) > self._limit + _ROOM_FOR_A_VERB:
                raise ValueError("it is over limits.result")
            for line in filter(bytearray.strip, lines):
                self._serve(*line.decode().split(None, 1))
        except ValueError as error:
            self.broken = f"the command wrote a bad request to descriptor 3: {error}"

    def _serve(self, verb: str, rest: str = "") -> None:
        answer = self.requests.serve(verb, rest)
        if isinstance(answer, str):
            with contextlib.suppress(ConnectionError):
                self._socket.sendall(answer.encode() + b"\n")
