"""The values of Python steps, which follow annotations as a task's result does."""

from __future__ import annotations

import contextlib
import json
from weakref import WeakKeyDictionary

from workerd.api.context import Fail
from workerd.api.steps.journal import cannot_keep, describe
from workerd.core import long_numbers
from workerd.core.arguments import may_name_types
from workerd.core.jsontext import is_plain
from workerd.core.parsing.values import duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from workerd.api.context import Duration
    from workerd.core.steps import Key

_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]  # a faster `loads`
_annotations: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def annotation_of(function: Callable[..., Any]) -> Any:
    """What it returns; None if that arrives as JSON has it."""
    function = getattr(function, "__func__", function)  # a bound method is new each time
    try:
        return _annotations[function]
    except (KeyError, TypeError):
        pass
    annotation = None
    if isinstance(function, type) or may_name_types(function):
        from workerd.api.typed import result_type

        annotation = result_type(function)
    with contextlib.suppress(TypeError):  # not every callable can be a weak key
        _annotations[function] = annotation
    return annotation


def written(key: Key, value: Any, annotation: Any) -> Any:
    """In JSON's own types. Raises Fail if it would come back as another type."""
    if annotation is None and is_plain(value):
        return value
    from workerd.api.typed import Misfit, checked_json

    try:
        return checked_json(value, object if annotation is None else annotation)
    except Misfit as misfit:
        raise cannot_keep(key, misfit) from None


def read(key: Key, text: str, annotation: Any) -> Any:
    if annotation is None:
        return _scan(text, 0)[0]
    return converted(key, long_numbers.scan(text, 0)[0], annotation)


def converted(key: Key, data: Any, annotation: Any) -> Any:
    if annotation is None:
        return data
    from workerd.api.typed import Misfit, from_json

    try:
        return from_json(data, annotation)
    except Misfit as misfit:
        raise Fail(f"the value of {describe(key)} does not fit its type: {misfit}") from None


def seconds_of(time: Duration) -> float:
    """A time that is past counts as none, as from a deadline less the clock."""
    if hasattr(time, "total_seconds"):
        time = time.total_seconds()
    return duration(time if isinstance(time, str) else max(time, 0))
