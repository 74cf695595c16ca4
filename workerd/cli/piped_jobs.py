"""The jobs that `workerd submit` reads from stdin."""

import sys
from argparse import Namespace
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from workerd.cli.job_arguments import args_of
from workerd.core.errors import UsageError
from workerd.core.jsontext import encode
from workerd.core.request import UNDECODABLE, Rejection, Request
from workerd.core.split import Splitter

Placed = tuple[str, Request | Rejection]  # where it was written, for messages


def _read() -> bytes:
    data = sys.stdin.buffer.read()
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise UsageError("stdin is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`")
    return data.removeprefix(b"\xef\xbb\xbf")


def whole_jobs(largest: int) -> Iterator[Placed]:
    """Whatever a job file may hold."""
    if sys.stdin.isatty():
        raise UsageError("name a task, or pipe jobs in as JSON")
    for piece in Splitter.of(_read(), largest).pieces():
        for index, request in enumerate(piece.requests):
            yield f"stdin:{piece.span(index)[0]}: ", request


def one_a_line(args: Namespace) -> Iterator[Placed]:
    shared = args_of(args)
    if args.each and not isinstance(shared, dict | None):
        raise UsageError("--each KEY goes only with --args that is an object")
    if not args.each and shared is not None:
        raise UsageError("beside other arguments, each line needs a name: --each KEY")
    try:
        written = {key: Raw(encode(each)) for key, each in (shared or {}).items()}
    except ValueError as error:
        raise UsageError(f"args: {error}") from None
    data = _read()
    for number, line in enumerate(data.split(b"\0") if args.null else data.splitlines(), 1):
        if not (line if args.null else line.strip()):
            continue
        place = f"stdin:{number}: "
        try:
            text = line.decode()
            value = msgspec.json.decode(line, type=Raw) if args.json_lines else text
        except UnicodeDecodeError:
            yield place, Rejection("the line is not UTF-8")
        except UNDECODABLE as error:
            yield place, Rejection(f"the line is not JSON: {error}")
        else:
            if "\0" in text:
                yield place, Rejection("the line holds NUL characters; add -0 if they divide items")
                continue
            given = {**written, args.each: value} if args.each else value
            yield place, Request(args.task, Raw(msgspec.json.encode(given)))
