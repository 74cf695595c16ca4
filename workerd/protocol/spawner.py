"""What the master may ask of the spawner. Each request, and each answer, is one packet.

No request can name a program, a user, a variable or any code: those come from the catalog, which
the spawner reads for itself.
"""

from typing import Literal

import msgspec

from workerd.core.pools import Options, Program

MOST_BYTES = 1 << 18
Descriptor = Literal["master", "lifeline", "lock", "fence", "report", "job"]


class _Request(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    pass


class Open(_Request):
    """Take a pool's settings and secrets as they are now. Answered with a release's number."""

    pool: str
    files: dict[str, str]  # the catalog's, as the master found them


class Copy(_Request):
    """Answered with a second number for the same release, which is closed by itself."""

    release: int


class Start(_Request):
    """Answered with a pid. It comes with `descriptors`, and then a pipe for the exit code."""

    release: int
    program: Program
    options: Options
    descriptors: list[Descriptor]


class Signal(_Request):
    """Signal one of a release's processes, with its descendants. It has no answer."""

    release: int
    pid: int
    number: int


class Close(_Request):
    """It has no answer."""

    release: int


class Answer(msgspec.Struct):
    number: int = 0
    problems: list[str] = []


Request = Open | Copy | Start | Signal | Close
encode = msgspec.msgpack.encode
decode_request = msgspec.msgpack.Decoder(Request).decode
decode_answer = msgspec.msgpack.Decoder(Answer).decode
