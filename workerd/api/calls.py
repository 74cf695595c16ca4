"""Turn calls of a declared function into jobs' `args`, or raise in the caller."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workerd.api.client.errors import InvalidJob
from workerd.core.arguments import may_name_types, pack, signature_of
from workerd.core.jsontext import is_plain

if TYPE_CHECKING:
    from workerd.api.typed.parameters import Parameters

_MOST_SHAPES = 100  # a function with **kwargs can be called in any number of ways


class Calls:
    """Annotations are read at the first call, by when the names in them are defined."""

    def __init__(self, function: Callable[..., Any], name: str, fixed: dict[str, Any]) -> None:
        self._function = function
        self._name = name
        self._fixed = fixed
        # For each shape of call that has been seen to fit, the names of its positional arguments.
        self._shapes: dict[tuple[object, ...], list[str] | None] = {}

    def args(self, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        shape = (len(positional), *named)
        try:
            names = self._shapes[shape]
        except KeyError:
            names = self._bind(positional, named)
            if len(self._shapes) < _MOST_SHAPES:
                self._shapes[shape] = names
        if names:
            named = dict(zip(names, positional, strict=True), **named)
            positional = ()
        args = pack(positional, named)
        if not self._converts and is_plain(args):
            return args
        try:
            return pack(*self._parameters.write(positional, named))
        except ValueError as misfit:
            raise InvalidJob(f"{self._name}: {misfit}") from None

    @cached_property
    def result_type(self) -> Any:
        """None if results arrive as JSON has them."""
        if not may_name_types(self._function):
            return None
        from workerd.api.typed import result_type
        from workerd.api.typed.readers import reader_of

        annotation = result_type(self._function)
        return annotation if reader_of(annotation) else None

    @cached_property
    def _converts(self) -> bool:
        return may_name_types(self._function) and self._parameters.converts

    @cached_property
    def _parameters(self) -> Parameters:
        from workerd.api.typed.parameters import Parameters

        return Parameters(self._function, self._is_decorated())

    def _bind(self, positional: Sequence[Any], named: dict[str, Any]) -> list[str] | None:
        """The names of the positional arguments, so that waiting jobs outlive a change of order."""
        if clashes := named.keys() & self._fixed.keys():
            raise self._misfit(f"{min(clashes)!r} is fixed by the task's options; leave it out")
        if self._is_decorated():  # which may add, take or read arguments
            return None
        signature = signature_of(self._function)
        try:
            signature.bind(*positional, **named, **self._fixed)
        except TypeError as error:
            raise self._misfit(str(error)) from None
        leading = list(signature.parameters.values())[: len(positional)]
        if all(each.kind is each.POSITIONAL_OR_KEYWORD for each in leading):
            return [each.name for each in leading]
        return None

    def _is_decorated(self) -> bool:
        """Below `@workerd.task`, or above it, where the module then has a wrapper of the task."""
        if hasattr(self._function, "__wrapped__"):
            return True
        module = sys.modules.get(self._function.__module__)
        found = getattr(module, self._function.__name__, None)
        return getattr(found, "__wrapped__", self._function) is not self._function

    def _misfit(self, reason: str) -> TypeError:
        parameters = ", ".join(signature_of(self._function).parameters)
        return TypeError(f"args do not fit {self._name}({parameters}): {reason}")
