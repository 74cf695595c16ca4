"""A step's exception as JSON, and back: a job that has caught one must catch it in every replay."""

from __future__ import annotations

import contextlib
import json
import sys

from workerd.core.jsontext import encode, is_plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MOST_TEXT = 4000
_MOST_MEMBERS = 100  # of a group


def to_text(error: Exception) -> str:
    return encode(_described(error))


def from_text(text: str) -> Exception:
    return _rebuilt(json.loads(text))


def _described(error: Exception) -> dict[str, Any]:
    """Its classes, and those of its arguments and attributes that are small and plain JSON."""
    message = "(its message cannot be shown)"
    with contextlib.suppress(Exception):
        message = str(error)[:_MOST_TEXT].encode(errors="backslashreplace").decode()
    kinds = [kind for kind in type(error).__mro__ if issubclass(kind, Exception)]
    # An OSError keeps its file's name apart from `args`.
    full_args = _built_in_base(type(error)).__reduce__(error)[1]
    args = next(filter(_can_be_kept, (full_args, error.args, [message])), [])
    kept: dict[str, Any] = {
        "message": f"{type(error).__name__}: {message}" if message else type(error).__name__,
        "classes": list(map(_path_of, kinds)),
        "args": args,
        "attributes": {name: each for name, each in vars(error).items() if _can_be_kept(each)},
    }
    if isinstance(error, ExceptionGroup):
        kept["args"] = [error.message]
        kept["members"] = list(map(_described, error.exceptions[:_MOST_MEMBERS]))
    return kept


def _rebuilt(kept: dict[str, Any]) -> Exception:
    """Of its own class; or of the nearest base, if new code no longer has that."""
    args = kept.get("args", [kept["message"]])
    if "members" in kept:
        args.append(list(map(_rebuilt, kept["members"])))
    for path in kept.get("classes", ()):
        with contextlib.suppress(Exception):
            return _build(_class_at(path), args, kept["attributes"])
    return Exception(*args)


def causes(error: BaseException) -> Iterator[BaseException]:
    """`error`, what it was raised from, and the members of a group, at any depth."""
    seen, pending = set(), [error]
    while pending:
        each = pending.pop()
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            if cause := vars(BaseException)["__cause__"].__get__(each):
                pending.append(cause)
            if issubclass(type(each), BaseExceptionGroup):
                pending += vars(BaseExceptionGroup)["exceptions"].__get__(each)


def _can_be_kept(value: object) -> bool:
    try:
        return is_plain(value) and len(encode(value)) <= _MOST_TEXT
    except ValueError:
        return False


def _path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_at(path: str) -> type[Exception]:
    """Among subclasses, since a class that is made at run time has no attribute of its name."""
    module = path.partition(":")[0]
    if module not in sys.modules:  # only the step's own code imports it
        __import__(module)
    kinds = [Exception]
    for kind in kinds:
        if _path_of(kind) == path:
            return kind
        kinds += reversed(type.__subclasses__(kind))
    raise LookupError(path)


def _built_in_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _build(kind: type[Exception], args: list[Any], attributes: dict[str, Any]) -> Exception:
    """Its own `__init__` may take other arguments than it keeps, so only a built-in one runs."""
    error = kind.__new__(kind, *args)
    with contextlib.suppress(TypeError):  # it needs arguments that could not be kept
        _built_in_base(kind).__init__(error, *args)
    vars(error).update(attributes)
    return error
