"""Describe what a task raised.

An exception is the task's own object, and any look at it may run code that raises. So its kind is
read from its type, its fields through the base class, and whatever else is asked has a fallback.
"""

from __future__ import annotations

import json
import os

from workerd.api.context import Ended, Fail, Retry, Snooze, Terminated, TurnOver
from workerd.core.parsing import values
from workerd.protocol import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import TracebackType
    from typing import Any, TypeVar

    T = TypeVar("T")

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST = {"message": 4000, "exception_class": 4000, "traceback": 64_000}  # characters
# By name, the exceptions in decorators' `retry_on`. Some, such as boto3's, cannot be imported.
DECLARED_CLASSES: dict[str, type] = {}


def deciding_error(error: BaseException) -> BaseException:
    """The exception that says how the attempt ends: `error`, or one from within its groups.

    A stop comes first, then Fail. Any ordinary error leaves the group an ordinary error, so that
    neither a Retry nor the end of a turn hides it. Then comes Retry, and then Snooze; of several,
    the one with the longest delay.
    """
    members = _members(error)
    for kinds in (Terminated, (Fail, Ended)):
        for member in members:
            if issubclass(type(member), kinds):
                return member
    if not all(issubclass(type(member), Retry | TurnOver) for member in members):
        return error
    for kind in (Retry, Snooze):
        if asking := [member for member in members if issubclass(type(member), kind)]:
            return max(asking, key=lambda each: _delay(each) or 0)
    return members[0]


def next_args(error: BaseException) -> Any:
    """The arguments that a Retry or a Snooze gives for the job's further attempts, if any."""
    deciding: Any = deciding_error(error)
    if issubclass(type(deciding), Retry | Snooze):
        return _or_else(lambda: deciding.next_args, None)
    return None


def end_of_turn(error: BaseException, args: str | None) -> tuple[int, bytes]:
    """The frame that reports a checkpoint's or a Snooze's end of the turn."""
    deciding = deciding_error(error)
    if not issubclass(type(deciding), Snooze):
        return wire.YIELDED, b""
    return wire.YIELDED, json.dumps([None, True, _delay(deciding), args]).encode()


def describe(error: BaseException) -> str:
    text = _or_else(lambda: str.__str__(str(error)), "(its message cannot be shown)")
    if issubclass(type(error), Fail | Retry):
        return text
    name = _field(type, "__name__", type(error))
    return f"{name}: {text}" if text else name


def format_traceback(error: BaseException) -> str | None:
    """From the first frame of the user's code; None if the error is all ours."""
    import traceback

    frames = _field(BaseException, "__traceback__", error)
    while frames and not _is_users(frames):
        frames = frames.tb_next
    if frames is None and not issubclass(type(error), SyntaxError):
        return None
    if issubclass(type(error), Terminated):  # no fault of the task's; the last frame is our handler
        stack = traceback.format_tb(frames)[:-1]
        return "".join(["The job was stopped here (most recent call last):\n", *stack])
    if whole := _or_else(lambda: traceback.format_exception(type(error), error, frames), None):
        return "".join(whole)
    stack = _or_else(lambda: traceback.format_tb(frames), [])
    return "".join(["Traceback (most recent call last):\n", *stack, describe(error), "\n"])


def failure(
    error: BaseException, retry_on: tuple[type, ...] = (), args: str | None = None
) -> tuple[int, bytes]:
    """The frame that reports a failed attempt. `args` are for those that follow."""
    deciding: Any = deciding_error(error)
    kind = type(deciding)
    retry = delay = None
    details: dict[str, object]
    if issubclass(kind, Ended):
        details, retry, delay = deciding.error, deciding.retry, deciding.delay
    else:
        details = {
            "kind": "exception",
            "message": describe(deciding),
            "exception_class": _class_path(kind),
            "traceback": format_traceback(error),
        }
    if issubclass(kind, Retry):
        retry, delay = True, _delay(deciding)
    elif issubclass(kind, Fail):
        retry = False
    elif retry_on and not issubclass(kind, Ended):
        retry = _is_listed(error, retry_on)
    for key, most in _MOST.items():
        if details.get(key):
            details[key] = _shorten(str(details[key]), most)
    return wire.FAILED, json.dumps([details, retry, delay, args]).encode()


def _is_listed(error: BaseException, kinds: tuple[type, ...]) -> bool:
    """A group is, if each error in it is."""
    members = _members(error)
    listed = all(issubclass(type(each), (*kinds, Retry, TurnOver)) for each in members)
    return listed or issubclass(type(error), kinds)


def _members(error: BaseException) -> list[BaseException]:
    """The exceptions in a group at any depth, in order, or else `error` alone."""
    members, pending = [], [error]
    while pending:
        each = pending.pop()
        if issubclass(type(each), BaseExceptionGroup):
            pending += reversed(_field(BaseExceptionGroup, "exceptions", each))
        else:
            members.append(each)
    return members


def _delay(retry: Any) -> float | None:
    """A subclass may have set none, or anything."""
    return _or_else(lambda: values.duration(retry.delay), None)


def _class_path(kind: type) -> str:
    name: str = _field(type, "__qualname__", kind)
    return _or_else(lambda: f"{kind.__module__}.{name}", name)


def _is_users(frames: TracebackType) -> bool:
    file = frames.tb_frame.f_code.co_filename
    return not (file.startswith((_OURS, "<frozen")) or "/importlib/" in file or "/asyncio/" in file)


def _field(base: type, name: str, value: object) -> Any:
    """`value.name` as the interpreter keeps it, whatever a subclass of `base` overrides."""
    return vars(base)[name].__get__(value)


def _or_else(read: Callable[[], T], fallback: T) -> T:
    try:
        return read()
    except Terminated:
        raise
    except BaseException:
        return fallback


def _shorten(text: str, most: int) -> str:
    if len(text) > most:
        text = f"{text[: most // 2]} [...] {text[-most // 2 :]}"
    return text.encode(errors="backslashreplace").decode()  # lone surrogates
