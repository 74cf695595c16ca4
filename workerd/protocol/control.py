"""The control socket's messages. Each is MessagePack behind a length, and may overtake others."""

from collections.abc import Callable
from typing import Any

import msgspec

from workerd.core import errors
from workerd.protocol import wire

MOST_BYTES = 1 << 30
PID_FILE = "workerd.pid"
SOCKET = "control.sock"
# Where there is no spool, jobs are sent here. It speaks JSON, since workers have no other library.
JOBS_SOCKET = "jobs.sock"


class Question(msgspec.Struct, array_like=True):
    number: int
    op: str
    args: dict[str, Any]


class Answer(msgspec.Struct, array_like=True):
    number: int
    value: Any
    error: tuple[str, str] | None = None  # the class's name, and the message

    def unwrap(self) -> Any:
        if self.error:
            raise getattr(errors, self.error[0], errors.WorkerdError)(self.error[1])
        return self.value


decode_question = msgspec.msgpack.Decoder(Question).decode
decode_answer = msgspec.msgpack.Decoder(Answer).decode


def pack(message: Question | Answer) -> bytes:
    return wire.with_length(msgspec.msgpack.encode(message))


def decode_json_question(body: bytes) -> Question:
    question = msgspec.json.decode(body, type=Question)
    if isinstance(jobs := question.args.get("body"), str):
        question.args["body"] = jobs.encode()
    return question


def pack_json(answer: Answer) -> bytes:
    return wire.with_length(msgspec.json.encode(answer))


class Dialect(msgspec.Struct, frozen=True):
    socket: str
    decode: Callable[[bytes], Question]
    pack: Callable[[Answer], bytes]


FOR_COMMANDS = Dialect(SOCKET, decode_question, pack)
FOR_TASKS = Dialect(JOBS_SOCKET, decode_json_question, pack_json)
