"""The control socket, through which the command and the web process reach the master."""

import contextlib
import os
import socket
import struct
from collections.abc import Callable
from functools import partial
from itertools import starmap
from types import NoneType
from typing import Annotated, Any, get_args

import msgspec

from workerd.core.errors import UsageError, WorkerdError, quoted
from workerd.linux.files import socket_path
from workerd.master.channel import Call
from workerd.master.loop import Loop, Sender
from workerd.protocol import control, wire
from workerd.store.actions import ACTIONS

_MOST_UNREAD = 16 << 20  # of answers, for a client that goes on asking
_Size = Annotated[int, msgspec.Meta(ge=1, le=4096)]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=86400)]


def _arguments_of(action: Callable[..., Any]) -> dict[str, Any]:
    hints = action.__annotations__
    return {name: hint for name, hint in hints.items() if name not in ("tx", "return")}


_OPS: dict[str, dict[str, Any]] = {
    "status": {},
    "activity": {},
    "missing_code": {"task": str},
    "reload": {},
    "stop": {"now": bool},
    "scale": {"size": _Size, "pool": str | None},
    "submit": {"body": bytes, "source": str, "sender": str | None},
    "wait": {"id": str, "seconds": _Seconds},
    **{name: _arguments_of(action) for name, action in ACTIONS.items()},
}
_FOR_OPERATORS = frozenset(
    {"status", "activity", "missing_code", "record", "wait", "reload", "pause", "retry", "cancel"}
    | {"start", "verb", "run_schedule", "pause_schedule"}
)
_PEER = struct.Struct("iII")  # pid, uid and gid


def _field(name: str, hint: Any) -> Any:
    """One that may be None may be left out."""
    return (name, hint, None) if NoneType in get_args(hint) else (name, hint)


_SIGNATURES = {
    op: msgspec.defstruct(op, list(starmap(_field, hints.items())), forbid_unknown_fields=True)
    for op, hints in _OPS.items()
}


class ControlServer:
    def __init__(
        self,
        loop: Loop,
        state: str,
        handle: Callable[[Call], None],
        dialect: control.Dialect = control.FOR_COMMANDS,
    ) -> None:
        self._dialect = dialect
        self._loop = loop
        self._handle = handle
        self._path = f"{state}/{dialect.socket}"
        self._remove()  # we hold the state's lock, so it is a dead daemon's
        self._server = socket.socket(socket.AF_UNIX)
        with socket_path(state, dialect.socket) as path:
            self._server.bind(path)
        os.chmod(self._path, 0o600)
        self._server.listen(1024)
        loop.accept(self._server, self._serve)

    def _serve(self, client: socket.socket) -> None:
        """The socket's permissions let in only root, the daemon's user and the operators."""
        peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        _, uid, _ = _PEER.unpack(peer)
        is_operator = uid not in (0, os.geteuid())
        read = partial(self._read, Sender(self._loop, client), bytearray(), is_operator)
        self._loop.watch(client.fileno(), read)

    def _read(self, sender: Sender, buffer: bytearray, is_operator: bool) -> None:
        try:
            data = sender.socket.recv(1 << 18, socket.MSG_DONTWAIT)
            buffer += data
            questions = list(map(self._dialect.decode, wire.split_messages(buffer)))
        except BlockingIOError:
            return
        except (OSError, ValueError, msgspec.MsgspecError, RecursionError):
            data = b""
        if not data or len(sender.unsent) > _MOST_UNREAD or _is_too_long(buffer):
            sender.close()
            return
        for question in questions:
            answer = partial(_answer, self._dialect, sender, question.number)
            if problem := _misuse(question):
                answer(None, UsageError(problem))
            elif is_operator and question.op not in _FOR_OPERATORS:
                problem = f"an operator may not {question.op}; only root and the daemon's user may"
                answer(None, WorkerdError(problem))
            else:
                self._handle(Call(question.op, question.args, answer))

    def _remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)

    def close(self) -> None:
        self._loop.watch(self._server.fileno(), None)
        self._server.close()
        with contextlib.suppress(OSError):
            self._remove()


def _is_too_long(unfinished: bytearray) -> bool:
    if len(unfinished) < wire.LENGTH.size:
        return False
    [length] = wire.LENGTH.unpack_from(unfinished)
    return bool(length > control.MOST_BYTES)


def _answer(
    dialect: control.Dialect, sender: Sender, number: int, value: Any, error: WorkerdError | None
) -> None:
    failure = None
    if error:
        failure = (type(error).__name__, str(error).encode(errors="replace").decode())
    sender.send(dialect.pack(control.Answer(number, value, failure)))


def _misuse(question: control.Question) -> str | None:
    """Arguments are checked here, so that no request can raise in the middle of a transaction."""
    if question.op not in _SIGNATURES:
        return f"this daemon knows no request {quoted(question.op)}; restart it after an upgrade"
    try:
        msgspec.convert(question.args, _SIGNATURES[question.op], builtin_types=[bytes])
    except msgspec.ValidationError as error:
        return f"{question.op}: {error}"
    return None
