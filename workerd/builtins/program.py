"""Run a program for a job: arguments on stdin, the result on stdout, requests on descriptor 3."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import select
import signal
import socket
import time

from workerd.api.context import Ended, RunningJob, Terminated, TurnOver, current_job
from workerd.core.jsontext import encode
from workerd.linux import processes
from workerd.linux.files import write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TRY_AGAIN = 75  # EX_TEMPFAIL
_LINGER = 1.0  # for the last output of a child's own children, such as `tee`
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)  # which Python ignores


def run_program(
    file: str, argv: list[str], env: dict[str, str], args: Any, form: str, limit: int
) -> Any:
    """For a command and for a script. `form` says what stdout holds, in up to `limit` bytes."""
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
            stdin = os.memfd_create("args")
            theirs.callback(os.close, stdin)
            if args is not None:
                write_all(stdin, encode(args).encode() + b"\n")
                os.lseek(stdin, 0, os.SEEK_SET)
            stdout, stdout_end = os.pipe()
            ours.callback(os.close, stdout)
            theirs.callback(os.close, stdout_end)
            requests, requests_end = socket.socketpair()
            ours.enter_context(requests).setblocking(True)
            theirs.enter_context(requests_end).setblocking(True)
            moves = ((stdin, 0), (stdout_end, 1), (requests_end.fileno(), 3))
            actions = [(os.POSIX_SPAWN_DUP2, *move) for move in moves]
            try:
                pid = os.posix_spawn(
                    file, argv, env, file_actions=actions, setsigdef=_DEFAULT_SIGNALS
                )
            except OSError as error:
                hint = "; a script needs a #! line, ended without CR, that names an interpreter"
                hint *= error.errno in (errno.ENOEXEC, errno.ENOENT) and os.path.exists(file)
                raise Ended("exit", f"{file} cannot be run: {error.strerror}{hint}") from None
        session = _Session(job, requests, limit)
        try:
            session.follow(pid, stdout)
        except Terminated:  # the command got the same signal; let it clean up
            session.follow(pid, stdout)
            raise
        finally:
            if session.broken:
                processes.signal_tree(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if session.broken:
        raise Ended("exit", session.broken, retry=False)
    check_exit(argv[0], code)
    if session.turn_over:
        raise TurnOver
    return result_of(session.stdout, form, limit)


def check_exit(name: str, code: int) -> None:
    if code:
        ending = {"signal": processes.signal_name(-code)} if code < 0 else {"exit_status": code}
        message = f"{name} {processes.describe_exit(code)}"
        raise Ended("exit", message, retry=True if code == TRY_AGAIN else None, **ending)


def result_of(stdout: bytes | bytearray, form: str, limit: int) -> Any:
    try:
        if form == "none":
            return None
        if len(stdout) > limit:
            raise ValueError(f"it is over {limit:,} bytes (limits.result)")
        if form == "text":
            return stdout.decode()
        return json.loads(stdout) if stdout.strip() else None
    except (ValueError, RecursionError) as error:
        message = f"the command ran, but its stdout is no {form} result: {error}"
        raise Ended(
            "exit", f"{message}; `result: none` only logs it", False, exit_status=0
        ) from None


class _Session:
    """Serves one running command."""

    def __init__(self, job: RunningJob, requests: socket.socket, limit: int) -> None:
        self._job, self._requests, self._limit = job, requests, limit
        self._pending = b""
        self.stdout = bytearray()
        self.turn_over = False
        self.broken = ""

    def follow(self, pid: int, stdout: int) -> None:
        exit_notice, requests = os.pidfd_open(pid), self._requests.fileno()
        poll, watched, deadline = select.poll(), {exit_notice, stdout, requests}, None
        for descriptor in watched:
            poll.register(descriptor, select.POLLIN)
        try:
            while watched and not self.broken:
                wait = None if deadline is None else (deadline - time.monotonic()) * 1000
                if wait is not None and wait <= 0:
                    break
                if watched == {requests}:  # all but a last request has been read
                    wait = 0
                if not (ready := poll.poll(wait)):
                    break
                for descriptor, _ in ready:
                    if descriptor == exit_notice:
                        deadline = time.monotonic() + _LINGER
                    elif self._read(descriptor, descriptor == stdout):
                        continue
                    poll.unregister(descriptor)
                    watched.remove(descriptor)
        finally:
            os.close(exit_notice)

    def _read(self, descriptor: int, is_stdout: bool) -> bool:
        try:
            data = os.read(descriptor, 1 << 16)
        except ConnectionError:
            return False
        if is_stdout and data:
            os.set_blocking(1, True)
            write_all(1, data)
            if len(self.stdout) <= self._limit:
                self.stdout += data
        elif data:
            *lines, self._pending = (self._pending + data).split(b"\n")
            try:
                if len(self._pending) > self._limit + 100:
                    raise ValueError("it is over limits.result")
                for line in filter(bytes.strip, lines):
                    self._serve(*line.decode().split(None, 1))
            except (ValueError, TypeError, RecursionError) as error:
                self.broken = f"the command wrote a bad request to descriptor 3: {error}"
        return bool(data)

    def _serve(self, verb: str, rest: str = "") -> None:
        job = self._job
        if verb == "progress":
            done, total, message = [*rest.strip().split(None, 2), None, None][:3]
            job.progress(_number(done), _number(total or "null"), message)
            return
        if verb == "checkpoint":
            try:
                job.checkpoint(json.loads(rest))
            except TurnOver:
                self.turn_over = True
            answer = "stop" if self.turn_over else "continue"
        elif verb in ("saved", "results", "meta"):
            answer = encode(getattr(job, verb))
        else:
            raise ValueError("use progress, checkpoint, saved, results or meta")
        with contextlib.suppress(ConnectionError):
            self._requests.sendall(answer.encode() + b"\n")


def _number(text: str | None) -> Any:
    number = json.loads(text or "")
    if not isinstance(number, int | float | None):
        raise ValueError("write: progress DONE [TOTAL [MESSAGE]]")
    return number
