"""What a function's annotations say."""

import inspect
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, get_type_hints

from workerd.core.arguments import signature_of


class Unresolved:
    """Stands for an annotation that cannot be evaluated, as under `if TYPE_CHECKING`."""

    def __init__(self, error: Exception) -> None:
        self.reason = str(error)


def result_type(function: Callable[..., Any]) -> Any:
    """The type of what `function` returns, once awaited; `Any` if it does not say."""
    if isinstance(function, type):
        return function
    try:
        written = signature_of(function).return_annotation
    except (TypeError, ValueError):  # some callables written in C have no signature
        return Any
    return resolved(written, function)


def resolved(written: Any, function: Callable[..., Any]) -> Any:
    """One of the function's annotations, with its text evaluated. It spoils none of the others."""
    if written is inspect.Signature.empty:
        return Any
    inner = inspect.unwrap(getattr(function, "func", function))  # a partial has `func`
    module = sys.modules.get(getattr(inner, "__module__", ""))
    names = getattr(inner, "__globals__", None) or getattr(module, "__dict__", {})
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"it": written}), names)["it"]
    except Exception as error:
        return Unresolved(error)
