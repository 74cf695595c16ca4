"""A call's arguments as a job's `args`, and back."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

POSITIONAL = "*args"  # in an object of named arguments, the list of those that go before them


def pack(positional: Sequence[Any], named: dict[str, Any]) -> Any:
    if POSITIONAL in named:
        raise TypeError(f"a keyword argument cannot be named {POSITIONAL!r}")
    if positional and named:
        return {POSITIONAL: list(positional), **named}
    return list(positional) or named


def spread(args: Any) -> tuple[Sequence[Any], dict[str, Any]]:
    kind = type(args)
    if kind is list:
        return args, {}
    if kind is not dict:
        return () if args is None else (args,), {}
    if POSITIONAL in args and type(args[POSITIONAL]) is list:
        named = dict(args)
        return named.pop(POSITIONAL), named
    return (), args
