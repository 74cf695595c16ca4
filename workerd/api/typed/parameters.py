"""Match a call's arguments with their annotations, alike in the caller and in the worker."""

from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

from workerd.api.typed.annotations import resolved
from workerd.api.typed.arrival import checked_json
from workerd.api.typed.classes import Misfit
from workerd.api.typed.readers import Reader, reader_of
from workerd.core.arguments import signature_of
from workerd.core.jsontext import is_plain
from workerd.core.long_numbers import rounded

Call = tuple[Sequence[Any], dict[str, Any]]


class _Typed:
    """One parameter."""

    def __init__(self, name: str, annotation: Any = Any) -> None:
        self.name = name
        self.annotation = annotation
        self.reader: Reader | None = reader_of(annotation)

    def write(self, value: Any) -> Any:
        if not self.reader and is_plain(value):
            return value
        return checked_json(value, self.annotation)

    def read(self, data: Any) -> Any:
        return self.reader(data) if self.reader and data is not None else rounded(data)


class _Unmatched(_Typed):
    def write(self, value: Any) -> Any:
        try:
            return super().write(value)
        except Misfit:
            raise Misfit(
                "pass it by name, since the task's decorator may add or take arguments"
            ) from None


class Parameters:
    def __init__(self, function: Callable[..., Any], is_decorated: bool = False) -> None:
        self._is_decorated = is_decorated or hasattr(function, "__wrapped__")
        self._in_order: list[_Typed] = []
        self._by_name: dict[str, _Typed] = {}
        self._further_positional = _Typed("*args")
        self._further_named = _Typed("**kwargs")
        for each in signature_of(function).parameters.values():
            typed = _Typed(each.name, resolved(each.annotation, function))
            if each.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
                self._in_order.append(typed)
            if each.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                self._by_name[each.name] = typed
            elif each.kind is Parameter.VAR_POSITIONAL:
                self._further_positional = typed
            elif each.kind is Parameter.VAR_KEYWORD:
                self._further_named = typed

    @property
    def converts(self) -> bool:
        further = self._further_positional, self._further_named
        return any(each.reader for each in (*self._in_order, *self._by_name.values(), *further))

    def write(self, positional: Sequence[Any], named: dict[str, Any]) -> Call:
        """In the caller. Raises Misfit for a value that would not arrive as it is."""
        return self._convert("write", positional, named)

    def read(self, positional: Sequence[Any], named: dict[str, Any]) -> Call:
        """In the worker. Raises Misfit."""
        return self._convert("read", positional, named)

    def _convert(self, way: str, positional: Sequence[Any], named: dict[str, Any]) -> Call:
        new_positional, new_named, name = [], {}, ""
        try:
            for typed, value in zip(self._match(len(positional), named), positional, strict=False):
                name = typed.name
                new_positional.append(getattr(typed, way)(value))
            for name, value in named.items():
                typed = self._by_name.get(name, self._further_named)
                new_named[name] = getattr(typed, way)(value)
        except Misfit as misfit:
            raise misfit.within(name) from None
        return new_positional, new_named

    def _match(self, count: int, named: dict[str, Any]) -> list[_Typed]:
        """The parameters of `count` positional arguments."""
        if self._is_decorated and count:
            # Only a call that leaves no parameter over shows that the decorator adds none.
            unnamed = [each for each in self._in_order if each.name not in named]
            if len(unnamed) != count:
                return [_Unmatched(f"argument {number + 1}") for number in range(count)]
        return self._in_order + [self._further_positional] * (count - len(self._in_order))
