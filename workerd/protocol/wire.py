"""What the master, the template and the workers say to each other.

Master to worker: messages on one socket, and on another a token for each job. A worker reads a
token just before it starts a job, so the master takes unstarted jobs back by reading tokens itself.

Worker to master: frames, written into the same pipe as stdout and stderr. Whatever stands between
frames is therefore the output of the job that the next frame reports.

What the master sends is marshalled. What it reads is JSON of a shape that it checks, since a pool
may run as a user whom it must not trust.
"""

import json
import marshal
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from socket import socket

TOKEN = struct.Struct("=I")  # the number of the batch that holds the job
FORK = struct.Struct("??")  # to a template: whether for commands, and whether first on its code
LENGTH = struct.Struct("=I")

GRACE = 2.0  # between the master's TERM and its KILL

# Messages to a worker
BATCH, GO_ON, CANCEL, STEP_ANSWERS = range(4)

# A frame is a marker, this head, and a body. Each fits in PIPE_BUF, so it is written whole.
HEAD = struct.Struct("=BHqdd")  # kind, length of the body, seq, started, ended
MARKER_SIZE = 12
MAX_BODY = 4096 - MARKER_SIZE - HEAD.size
(
    # How an attempt ended:
    SUCCEEDED,  # with the result
    RESULT_OMITTED,  # a success, with the reason why it has no result
    FAILED,
    YIELDED,
    TOO_LATE,  # not started: it had expired, or the job that it follows did not succeed here
    # About a running job:
    PROGRESS,
    CHECKPOINT,
    STEP,  # a request about its steps
    SUSPEND,  # it is unwinding at a step, so it has yielded, however it ends
    OUTPUT,
    BACKGROUND,  # it leaves these processes running; its outcome follows
    # About the worker:
    LOADED,  # what it found in the task code
    READY,
    RETIRING,  # it takes no more jobs, and finishes those that it has
    QUIT,  # and has no more to finish
    ALIVE,  # its event loop is turning
    PART,  # the start of the next frame's body
) = range(17)
SUCCESSES = (SUCCEEDED, RESULT_OMITTED)

_MARSHAL_VERSION = 4  # a pool's Python may be older or newer than the master's
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def dumps(value: object) -> bytes:
    return marshal.dumps(value, _MARSHAL_VERSION)  # type: ignore[arg-type, unused-ignore]


def message(*fields: object) -> bytes:
    return with_length(dumps(fields))


def for_master(value: object) -> bytes:
    """An error may quote a file's name that is no UTF-8."""
    return _encode(value).encode(errors="replace")


def message_for_master(*fields: object) -> bytes:
    return with_length(for_master(fields))


def with_length(body: bytes) -> bytes:
    return LENGTH.pack(len(body)) + body


def receive_message(connection: "socket") -> bytes | None:
    """Wait for the only message that is due. None if the other end closes first."""
    buffer = bytearray()
    while data := connection.recv(1 << 18):
        buffer += data
        if bodies := split_messages(buffer):
            return bodies[0]
    return None


def split_messages(buffer: bytearray) -> list[bytes]:
    """Take the complete length-prefixed messages off the front of `buffer`."""
    bodies, start = [], 0
    while len(buffer) - start >= LENGTH.size:
        end = start + LENGTH.size + LENGTH.unpack_from(buffer, start)[0]
        if end > len(buffer):
            break
        bodies.append(bytes(buffer[start + LENGTH.size : end]))
        start = end
    del buffer[:start]
    return bodies
