"""Describe what a task raised."""

from __future__ import annotations

import json
import os

from workerd.api.context import Ended, Fail, Retry, Terminated
from workerd.protocol import wire

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_MESSAGE, _MOST_TRACEBACK = 4000, 64_000


def describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "(its message cannot be shown)"
    if isinstance(error, Fail | Retry):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def format_traceback(error: BaseException) -> str | None:
    """From the first frame of the user's code; None if the error is all ours."""
    import traceback

    frames = error.__traceback__
    while frames:
        file = frames.tb_frame.f_code.co_filename
        if (
            not file.startswith((_OURS, "<frozen"))
            and "/importlib/" not in file
            and "/asyncio/" not in file
        ):
            break
        frames = frames.tb_next
    if frames is None and not isinstance(error, SyntaxError):
        return None
    if isinstance(error, Terminated):  # no fault of the task's; the last frame is our handler
        stack = traceback.format_tb(frames)[:-1]
        return "".join(["The job was stopped here (most recent call last):\n", *stack])
    return "".join(traceback.format_exception(type(error), error, frames))


def failure(error: BaseException) -> tuple[int, bytes]:
    """The frame that reports a failed attempt."""
    retry: bool | None
    details: dict[str, object]
    if isinstance(error, Ended):
        details, retry = error.error, error.retry
    else:
        trace = format_traceback(error)
        details = {"kind": "exception", "message": describe(error)}
        details["exception_class"] = f"{type(error).__module__}.{type(error).__qualname__}"
        details["traceback"] = trace and _shorten(trace, _MOST_TRACEBACK)
        retry = True if isinstance(error, Retry) else False if isinstance(error, Fail) else None
    details["message"] = _shorten(str(details["message"]), _MOST_MESSAGE)
    delay = error.delay if isinstance(error, Retry) else None
    return wire.FAILED, json.dumps([details, retry, delay]).encode()


def _shorten(text: str, most: int) -> str:
    if len(text) > most:
        text = f"{text[: most // 2]} [...] {text[-most // 2 :]}"
    return text.encode(errors="backslashreplace").decode()  # lone surrogates
