"""A job as it is written on the command line, for `submit` and `try`."""

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from workerd.core.errors import UsageError, printable, quoted
from workerd.core.long_numbers import LongNumber, parse_float


def add_job_arguments(parser: ArgumentParser, optional_task: bool = False) -> None:
    parser.add_argument("task", nargs="?" if optional_task else None, help="the task's name")
    parser.add_argument(
        "pairs",
        nargs="*",
        metavar="KEY=VALUE",
        help="an argument; a value that is JSON counts as JSON",
    )
    parser.add_argument("--args", metavar="JSON", help="the arguments, as JSON")


def args_of(args: Namespace) -> Any:
    """It may hold a LongNumber, so write it with `jsontext.encode`."""
    try:
        given = None if args.args is None else json.loads(args.args, parse_float=parse_float)
    except ValueError as error:
        raise UsageError(f"--args is not JSON: {error}") from None
    if not args.pairs:
        return given
    if not isinstance(given, dict | None):
        raise UsageError("KEY=VALUE goes only with --args that is an object")
    for pair in args.pairs:
        key, equals, text = pair.partition("=")
        if not key or not equals:
            raise UsageError(f"{quoted(pair)} is not KEY=VALUE; for a lone value, use --args")
        given = {**(given or {}), key: _value(text)}
    return given


def _value(text: str) -> Any:
    """A number only if it reads back the same: `1.10` and `1e5` may be a version and a hash."""
    try:
        value = json.loads(text, parse_constant=str, parse_float=parse_float)
    except ValueError:
        return text
    return text if type(value) in (int, float, LongNumber) and repr(value) != text else value


def print_result(result: Any) -> None:
    """Text as it is, so that it can be piped; anything else as JSON."""
    if isinstance(result, str):
        text = printable(result, "\n\t") if sys.stdout.isatty() else result
    else:
        text = json.dumps(result, ensure_ascii=False)
    sys.stdout.buffer.write(text.removesuffix("\n").encode() + b"\n")  # UTF-8 in any locale
