"""A call's arguments as a job's `args`, and back."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from inspect import Signature
    from typing import Any

POSITIONAL = "*args"  # in an object of named arguments, the list of those that go before them
_OWN_TYPES = frozenset({"str", "int", "float", "bool", "None", "list", "dict", "Any", "object"})
_PUNCTUATION = str.maketrans("[],|", "    ")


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


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> Signature:
    import inspect

    if sys.version_info >= (3, 14):  # which would raise for a name that is not defined yet
        from annotationlib import Format

        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def may_name_types(function: Callable[..., Any]) -> bool:
    """False if it is plain, without any import, that its annotations are all of JSON's types."""
    if hasattr(function, "__wrapped__"):
        return may_name_types(function.__wrapped__)
    if not hasattr(function, "__code__"):  # a partial, or an object with `__call__`
        inner = getattr(function, "func", type(function).__call__)
        return hasattr(inner, "__code__") and may_name_types(inner)
    try:
        written = function.__annotations__.values()
    except NameError:
        return True
    for each in written:
        text = each.__name__ if type(each) is type else str(each).replace("typing.", "")
        has_number_keys = "dict[int" in text or "dict[float" in text
        if has_number_keys or not _OWN_TYPES.issuperset(text.translate(_PUNCTUATION).split()):
            return True
    return False
