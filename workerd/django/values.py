"""A Django task's arguments and result, to JSON and back.

They follow Django's rules, unless the task's annotations name types that JSON lacks.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from workerd.api.typed import Misfit, from_json, result_type, to_json
from workerd.api.typed.parameters import Call, Parameters
from workerd.api.typed.readers import reader_of
from workerd.django.framework import Task, normalize_json


class Values:
    def __init__(self, function: Callable[..., Any], takes_context: bool) -> None:
        is_decorated = hasattr(function, "__wrapped__")  # which a partial would hide
        as_called = functools.partial(function, None) if takes_context else function
        self._parameters = Parameters(as_called, is_decorated)
        self.has_typed_call = self._parameters.converts
        self._result_type = result_type(function)
        self._has_typed_result = bool(reader_of(self._result_type))

    def write_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        """Raises as Django does: ValueError for bytes that are not text, and else TypeError."""
        kind: type[Exception] = TypeError
        if not self.has_typed_call:
            try:
                return normalize_json(args), normalize_json(kwargs)
            except (TypeError, ValueError) as error:  # it may be lazy text, or lack an annotation
                kind = TypeError if isinstance(error, TypeError) else ValueError
        try:
            return self._parameters.write(args, kwargs)
        except Misfit as misfit:
            raise kind(str(misfit)) from None

    def read_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        """Raises Misfit."""
        return self._parameters.read(args, kwargs) if self.has_typed_call else (args, kwargs)

    def write_result(self, value: Any) -> Any:
        """Raises Misfit."""
        if self._has_typed_result:
            return to_json(value)
        try:
            return normalize_json(value)
        except (TypeError, ValueError):
            return to_json(value)

    def read_result(self, data: Any) -> Any:
        """Raises Misfit."""
        return from_json(data, self._result_type)


_cached = functools.cache(Values)


def values_of(task: Task) -> Values:
    return _cached(task.func, task.takes_context)
