"""Import the Python callable that a task names, and call it with a job's arguments."""

from __future__ import annotations

import importlib
import sys
from types import AsyncGeneratorType, FunctionType, GeneratorType

from workerd.api.context import Ended
from workerd.core.arguments import may_name_types, pack, signature_of, spread
from workerd.worker.failures import DECLARED_CLASSES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from inspect import Signature
    from types import TracebackType
    from typing import Any

    from workerd.api.typed.parameters import Parameters


class PythonCall:
    """`call` is "module:name", and `fixed` are the named arguments that every job gets."""

    def __init__(self, name: str, call: str, fixed: dict[str, Any]) -> None:
        self._name, self.fixed = name, fixed
        self.declared: dict[str, Any] | None = None  # the options of its decorator
        owner, attribute, target = _import(call)
        if sys.modules.keys() & {"workerd.api.declare", "django.tasks", "django_tasks"}:
            target, self.declared = _without_declaration(target)
        if isinstance(target, type):
            if "__call__" not in dir(target):
                raise ValueError(f"the class has no __call__; name a method, as in {call}.run")
            owner, attribute, target = target, "__call__", target.__call__
        if not callable(target):
            raise ValueError(f"{call} is not callable: it is of type {type(target).__name__}")
        self._function: Callable[..., Any] = target
        self._as_written: Callable[..., Any] = target  # for its signature
        if _needs_instance(owner, attribute):
            self._function = lambda *args, **named: target(owner(), *args, **named)
            self._as_written = target.__get__(owner)  # bound, so without `self`
        self._typed = _typed_parameters(self._as_written)

    @property
    def is_async(self) -> bool:
        return is_async(self._as_written)

    @property
    def converts(self) -> bool:
        """Whether annotations turn its arguments into other types, here or in Django's runner."""
        return bool(self._typed) or hasattr(self._function, "workerd_converts")

    def run(self, args: Any) -> Any:
        """What the callable returns, which may still have to be awaited."""
        positional, named = spread(args)
        if self.fixed or self._typed:
            return self._run_prepared(positional, named)
        return self._function(*positional, **named) if named else self._function(*positional)

    def _run_prepared(self, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        if self.fixed:
            from copy import deepcopy  # afresh, in case the last job changed them

            named = dict(**named, **deepcopy(self.fixed))
        if self._typed:
            try:
                positional, named = self._typed.read(positional, named)
            except ValueError as misfit:
                raise self._rejection(signature_of(self._as_written), misfit) from None
        return self._function(*positional, **named)

    def written(self, args: Any) -> Any:
        """`args` of any types as a job has them. Raises TypeError or ValueError."""
        from workerd.api.typed.parameters import Parameters

        positional, named = spread(list(args) if type(args) is tuple else args)
        signature = signature_of(self._as_written, follow_wrapped=False)
        signature.bind(*positional, **named, **self.fixed)
        write = getattr(self._function, "write_call", None)  # as a Django task's runner has
        return pack(*(write or Parameters(self._as_written).write)(positional, named))

    def _rejection(self, signature: Signature, error: BaseException) -> Ended:
        message = f"args do not fit {self._name}({', '.join(signature.parameters)}): {error}"
        return Ended("rejected", message, retry=False)

    def explain(self, args: Any, error: BaseException) -> BaseException:
        """A rejection if the job's arguments could not be passed, and else `error` itself."""
        if type(error) is not TypeError or not self._arose_in_passing(error.__traceback__):
            return error
        positional, named = spread(args)
        for under_decorators in (False, True):
            try:
                signature = signature_of(self._as_written, follow_wrapped=under_decorators)
            except (TypeError, ValueError):  # some callables written in C have none
                continue
            try:
                signature.bind(*positional, **named, **self.fixed)
            except TypeError:
                return self._rejection(signature, error)
        return error

    def _arose_in_passing(self, frames: TracebackType | None) -> bool:
        """Whether the traceback ends at a `function(*args, **kwargs)`, ours or a decorator's.

        The signature alone cannot tell, since a decorator may add or take arguments.
        """
        from opcode import opmap

        if frames is None:
            return False
        while frames.tb_next:
            frames = frames.tb_next
        code = frames.tb_frame.f_code
        instruction = code.co_code[frames.tb_lasti]
        if frames.tb_frame.f_globals is globals():
            return True
        layer: Any = self._as_written
        while hasattr(layer, "__wrapped__"):
            function = layer if hasattr(layer, "__code__") else type(layer).__call__
            if getattr(function, "__code__", None) is code:
                return instruction == opmap["CALL_FUNCTION_EX"]
            layer = layer.__wrapped__
        return False


def is_async(function: Callable[..., Any]) -> bool:
    from inspect import iscoroutinefunction, unwrap

    return iscoroutinefunction(function) or iscoroutinefunction(unwrap(function))


def refuse_generator(result: object) -> None:
    """Calling a generator function runs none of its body, so such a job has done nothing."""
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        message = "the task gave a generator, whose body was not run; return in place of `yield`"
        raise Ended("rejected", message, retry=False)


def _typed_parameters(function: Callable[..., Any]) -> Parameters | None:
    """None if every argument reaches it as JSON has it."""
    if not may_name_types(function):
        return None
    from workerd.api.typed import result_type
    from workerd.api.typed.parameters import Parameters
    from workerd.api.typed.readers import reader_of

    reader_of(result_type(function))  # raises now, and not after the work, if a library is missing
    parameters = Parameters(function)
    return parameters if parameters.converts else None


def exception_classes(names: list[str]) -> tuple[type, ...]:
    """Those of `retry_on`, each a built-in's name or "module:Name"."""
    kinds = []
    for name in names:
        if "." in name and ":" not in name:
            raise ValueError(f"retry_on: write MODULE:NAME, as in {':'.join(name.rsplit('.', 1))}")
        call = name if ":" in name else f"builtins:{name}"
        kind = DECLARED_CLASSES.get(name) or _import(call)[2]
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise ValueError(f"retry_on: {name} is not a class of exceptions")
        kinds.append(kind)
    return tuple(kinds)


def _import(call: str) -> tuple[Any, str, Any]:
    """What `call` names, after the object that has it and its name there."""
    module, _, path = call.partition(":")
    owner: Any = None
    target: Any = importlib.import_module(module)
    for name in path.split("."):
        if not hasattr(target, name):
            from workerd.core.errors import unknown

            public = [each for each in dir(target) if not each.startswith("_")]
            raise ValueError(f"{call}: {unknown('name', name, public)}")
        owner, target = target, getattr(target, name)
    return owner, name, target


def _without_declaration(target: Any) -> tuple[Any, dict[str, Any] | None]:
    from workerd.worker.discover import declaration

    declared = declaration(target)
    if not declared:
        return target, None
    _, function, options = declared
    if callable(target):
        return function, options
    from workerd.django.running import runnable

    return runnable(target), options


def _needs_instance(owner: Any, attribute: str) -> bool:
    """An ordinary method does, and gets a new one for each job."""
    if isinstance(owner, type):
        for base in owner.__mro__:
            if attribute in vars(base):
                return isinstance(vars(base)[attribute], FunctionType)
    return False
